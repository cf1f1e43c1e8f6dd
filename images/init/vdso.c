/* Has a program that loads no preload library ask the init for the wall clock and for entropy.
 *
 * Such a program finds the kernel's fast functions by name in its vDSO, soon after it has set up
 * its first thread. We change the names' entries in that process's own copy before it looks. */
#include <elf.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/auxv.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "clocks.h"

#if defined(__x86_64__)

#define PAGE 4096
#define FIRST_BRANCH 3
#define SECOND_BRANCH 8
#define BYTES(value) (uint8_t)(value), (uint8_t)((value) >> 8), (uint8_t)((value) >> 16), (uint8_t)((value) >> 24)
#define STUB_SIZE 32
#define END_OF_JUMP 14

/* Ours is the same as every other process's. */
static const Elf64_Ehdr *image(void) { return (const void *)getauxval(AT_SYSINFO_EHDR); }

static const void *at(size_t offset) { return (const char *)image() + offset; }

/* In the padding at the image's end; or 0 if there is too little. */
static size_t stub_offset(void) {
    if (!image()) return 0;
    size_t end = image()->e_shoff + image()->e_shnum * image()->e_shentsize;
    return end % PAGE && PAGE - end % PAGE >= STUB_SIZE ? end - end % PAGE + PAGE - STUB_SIZE : 0;
}

/* Only /proc/PID/mem can write to code. */
static bool patch(pid_t process, size_t offset, const void *data, size_t size) {
    char path[64];
    uint64_t base = auxiliary_value(process, AT_SYSINFO_EHDR);
    snprintf(path, sizeof path, "/proc/%d/mem", process);
    int memory = base ? open(path, O_WRONLY | O_CLOEXEC) : -1;
    bool is_written = memory >= 0 && pwrite(memory, data, size, base + offset) == (ssize_t)size;
    if (memory >= 0) close(memory);
    return is_written;
}

static const Elf64_Sym *find_symbol(const char *name) {
    if (!image()) return NULL;
    const Elf64_Shdr *sections = at(image()->e_shoff);
    for (const Elf64_Shdr *table = sections; table < sections + image()->e_shnum; table++) {
        if (table->sh_type != SHT_DYNSYM) continue;
        const Elf64_Sym *symbols = at(table->sh_offset);
        const char *names = at(sections[table->sh_link].sh_offset);
        for (size_t index = 0; index < table->sh_size / sizeof *symbols; index++)
            if (!strcmp(names + symbols[index].st_name, name)) return symbols + index;
    }
    return NULL;
}

/* With a value of 0 the symbol is gone, and its callers make the system call. */
static void set_symbol(pid_t process, const char *name, size_t value) {
    const Elf64_Sym *symbol = find_symbol(name);
    if (!symbol) return;
    Elf64_Sym changed = *symbol;
    changed.st_value = value;
    if (!value) changed.st_shndx = SHN_UNDEF;
    patch(process, (const char *)symbol - (const char *)image(), &changed, sizeof changed);
}

void divert_wall_clock(pid_t process) {
    const Elf64_Sym *original = find_symbol("__vdso_clock_gettime");
    size_t offset = stub_offset();
    if (!original || !offset) return;
    uint32_t back = original->st_value - (offset + END_OF_JUMP);
    const uint8_t stub[STUB_SIZE] = {
        0x85, 0xff, 0x74, 0x0a,                        /* if the clock is CLOCK_REALTIME, go to ask */
        0x83, 0xff, CLOCK_REALTIME_COARSE, 0x74, 0x05, /* likewise */
        0xe9, BYTES(back),                             /* go to the kernel's function */
        0xba, BYTES(DIVERTED_READING),                 /* ask: set the third argument */
        0xb8, BYTES(SYS_clock_gettime), 0x0f, 0x05,    /* make the system call */
        0x83, 0xf8, 0xfc, 0x74, 0xef,                  /* on EINTR, go to ask */
        0xc3,
    };
    if (!patch(process, offset, stub, sizeof stub)) return;
    set_symbol(process, "__vdso_clock_gettime", offset);
    set_symbol(process, "__vdso_gettimeofday", 0), set_symbol(process, "__vdso_time", 0);
}

/* One byte at a time, because threads may be running the stub. */
void stop_diverting(pid_t process) {
    if (!stub_offset()) return;
    patch(process, stub_offset() + FIRST_BRANCH, "", 1);
    patch(process, stub_offset() + SECOND_BRANCH, "", 1);
}

void hide_fast_entropy(pid_t process) { set_symbol(process, "__vdso_getrandom", 0); }

#else

void divert_wall_clock(pid_t process) { (void)process; }
void stop_diverting(pid_t process) { (void)process; }
void hide_fast_entropy(pid_t process) { (void)process; }

#endif
