/* Start-up, and the hooks that belong to neither the clock nor entropy. */
#include <fcntl.h>
#include <linux/futex.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "python.h"

extern const char *gnu_get_libc_version(void) __attribute__((weak));

long raw_syscall(long number, long a, long b, long c, long d, long e, long f) {
#if defined(__x86_64__)
    long result;
    register long r10 __asm__("r10") = d, r8 __asm__("r8") = e, r9 __asm__("r9") = f;
    __asm__ volatile("syscall" : "=a"(result)
                     : "a"(number), "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9)
                     : "rcx", "r11", "memory");
#else
    register long x8 __asm__("x8") = number, x0 __asm__("x0") = a, x1 __asm__("x1") = b,
                  x2 __asm__("x2") = c, x3 __asm__("x3") = d, x4 __asm__("x4") = e,
                  x5 __asm__("x5") = f;
    __asm__ volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2), "r"(x3), "r"(x4), "r"(x5)
                     : "memory");
    long result = x0;
#endif
    if (result < 0 && result > -4096) errno = -result, result = -1;
    return result;
}

static struct shared_page unpinned, *page;

void forget_page(void) {
    if (page && page != &unpinned) raw_syscall(SYS_munmap, (long)page, sizeof *page, 0, 0, 0, 0);
    page = NULL;
}

struct shared_page *shared(void) {
    if (page) return page;
    int saved = errno;
    long file = raw_syscall(SYS_openat, AT_FDCWD, (long)SHARED_PAGE_PATH, O_RDWR | O_CLOEXEC, 0, 0, 0);
    long mapped = raw_syscall(SYS_mmap, 0, sizeof *page, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    raw_syscall(SYS_close, file, 0, 0, 0, 0, 0);
    errno = saved;
    return page = mapped == -1 ? &unpinned : (struct shared_page *)mapped;
}

bool is_in_a_run(void) { return shared() != &unpinned; }

bool is_quiet(const char *path) {
    const uint64_t *folders = shared()->quiet_folders;
    uint64_t hash = EMPTY_TEXT_HASH;
    if (!path || path[0] != '/' || strstr(path, "/..")) return false;
    for (const char *next = path; *next; hash = hash_byte(hash, *next++))
        for (int index = 0; *next == '/' && index < MOST_QUIET_FOLDERS && folders[index]; index++)
            if (folders[index] == (hash | 1)) return true;
    return false;
}

__attribute__((constructor)) static void start(int count, char **arguments) {
    /* musl passes a constructor no arguments. */
    name_process(gnu_get_libc_version ? count : 0, arguments);
    /* Parents strip the environment, and this has no other home. bash has its own setenv. */
    REAL(setenv)("PYTHONHASHSEED", "0", 0);
    prepare_datagrams(), prepare_sources(), prepare_guest(), prepare_threads(), prepare_waits();
}

EXPORT long syscall(long number, ...) {
    long a[6];
    va_list arguments;
    va_start(arguments, number);
    for (int index = 0; index < 6; index++) a[index] = va_arg(arguments, long);
    va_end(arguments);
    if (number == SYS_getrandom && shared()->entropy_pinned) {
        if (!a[1] && (int)a[2] == NEW_ENTROPY_STREAM) start_new_draws();
        else draw_entropy((void *)a[0], a[1]);
        return a[1];
    }
    if (number == SYS_clock_gettime) return clock_gettime(a[0], (void *)a[1]);
    int command = a[1] & FUTEX_CMD_MASK;
    if (number == SYS_futex && (command == FUTEX_WAIT || command == FUTEX_WAIT_BITSET) && a[3] &&
        shared()->clock_pinned)
        return wait_on_futex(a[0], a[1], a[2], (void *)a[3], a[5]);
    return raw_syscall(number, a[0], a[1], a[2], a[3], a[4], a[5]);
}
