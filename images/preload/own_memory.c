/* Lets a Python thread read its own frames, with no fault even at a wrong address.
 *
 * The kernel is asked whether each page can be read. The page then stays until the reading ends, since
 * munmap(), by which Python gives back its objects' and frames' memory, waits for that. */
#include <sys/mman.h>
#include <sys/syscall.h>

#include "../init/frames.h"
#include "python.h"

#define PAGE 4096
#define PAGE_SLOTS 127
#define NO_SUCH_ACTION -1
#define FIRST_KERNEL_ADDRESS (1ul << 56)
/* A count can be left behind by a thread that a raw fork did not copy, so no wait is endless. */
#define LONGEST_WAIT SECOND

static int readers, unmappers;
static bool can_read;
static __thread bool is_counted;
static __thread uint64_t readable[PAGE_SLOTS];

/* The kernel copies the mask before it refuses the action, so the error tells and nothing changes. */
static int error_of_reading(uint64_t address) {
    return raw_syscall(SYS_rt_sigprocmask, NO_SUCH_ACTION, address, 0, 8, 0, 0) < 0 ? errno : 0;
}

void prepare_own_memory(void) {
    int saved = errno;
    struct source_report report = {.code_type = (uintptr_t)PyCode_Type, .version = python_version};
    /* An emulator may check the action first. */
    can_read = error_of_reading(8) == EFAULT && error_of_reading((uintptr_t)&report) == EINVAL && begin_reading(0, &report);
    errno = saved;
}

bool fetch(uint64_t address, void *buffer, size_t size) {
    if (address < PAGE || address >= FIRST_KERNEL_ADDRESS) return false;
    for (uint64_t page = address / PAGE; page * PAGE < address + size; page++) {
        if (readable[page % PAGE_SLOTS] == page) continue;
        /* Asking about the very bytes that are wanted saves a miss of the processor's cache. */
        if (error_of_reading(page == address / PAGE ? address & ~7ul : page * PAGE) != EINVAL) return false;
        readable[page % PAGE_SLOTS] = page;
    }
    if (size == 8) __builtin_memcpy(buffer, (void *)address, 8);
    else memcpy(buffer, (void *)address, size);
    return true;
}

static bool await_zero(int *count) {
    for (int64_t end = 0; __atomic_load_n(count, __ATOMIC_SEQ_CST); raw_syscall(SYS_sched_yield, 0, 0, 0, 0, 0, 0)) {
        if (!end) end = real_time(CLOCK_MONOTONIC) + LONGEST_WAIT;
        else if (real_time(CLOCK_MONOTONIC) > end) return false;
    }
    return true;
}

uint64_t begin_own_reading(void) {
    void *state = can_read && !aside && !is_counted && Py_IsInitialized() ? PyGILState_GetThisThreadState() : NULL;
    if (!state) return 0;
    is_counted = true;
    while (__atomic_add_fetch(&readers, 1, __ATOMIC_SEQ_CST), __atomic_load_n(&unmappers, __ATOMIC_SEQ_CST)) {
        __atomic_sub_fetch(&readers, 1, __ATOMIC_SEQ_CST);
        if (!await_zero(&unmappers)) return can_read = is_counted = false;
    }
    memset(readable, 0, sizeof readable);
    uint64_t frame = can_read ? innermost_frame((uintptr_t)state) : 0;
    if (!frame) end_own_reading();
    return frame;
}

void end_own_reading(void) { __atomic_sub_fetch(&readers, 1, __ATOMIC_SEQ_CST), is_counted = false; }

void forget_other_readers(void) { readers = unmappers = 0; }

EXPORT int munmap(void *address, size_t size) {
    if (!can_read || is_counted) return raw_syscall(SYS_munmap, (long)address, size, 0, 0, 0, 0);
    is_counted = true;
    __atomic_add_fetch(&unmappers, 1, __ATOMIC_SEQ_CST);
    if (!await_zero(&readers)) can_read = false;
    int result = raw_syscall(SYS_munmap, (long)address, size, 0, 0, 0, 0);
    __atomic_sub_fetch(&unmappers, 1, __ATOMIC_SEQ_CST);
    is_counted = false;
    return result;
}
