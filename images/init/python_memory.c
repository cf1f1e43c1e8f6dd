/* Reads a Python agent's memory from outside, while one of its threads waits for us. */
#include <stdlib.h>

#include "files.h"
#include "python.h"

#define BLOCK 2048
#define BLOCK_SLOTS 127

static pid_t thread;
uint64_t callers_state;

/* Each read of the agent's memory is a system call, and a stack's frames lie side by side. */
static struct block {
    uint64_t address;
    char data[BLOCK];
} blocks[BLOCK_SLOTS];

bool fetch(uint64_t address, void *buffer, size_t size) {
    uint64_t start = address - address % BLOCK;
    struct block *block = &blocks[start / BLOCK % BLOCK_SLOTS];
    if (!start) return false;
    if (address - start + size > BLOCK) return read_memory(thread, address, buffer, size) == (ssize_t)size;
    if (block->address != start) block->address = read_memory(thread, start, block->data, BLOCK) == BLOCK ? start : 0;
    return block->address && memcpy(buffer, block->data + (address - start), size);
}

void forget_memory(void) {
    for (int slot = 0; slot < BLOCK_SLOTS; slot++) blocks[slot].address = 0;
}

uint64_t callers_frame(pid_t caller, const struct source_report *report) {
    thread = caller, callers_state = report->thread_state;
    forget_memory();
    return begin_reading(caller, report) ? innermost_frame(callers_state) : 0;
}

/* It resolves a path that leads into the project by a link. `own_path` in sandbox/guest/own_code.py has the same rule. */
static bool is_in_project(char file[PATH_MAX]) {
    char real[PATH_MAX];
    if (!is_within(file, workspace)) {
        if (*file != '/' || is_installed(file) || !realpath(file, real) || !is_within(real, workspace)) return false;
        strcpy(file, real);
    }
    return !is_installed(file + strlen(workspace));
}

/* The answer is left on the shared page, since the preload library must not look at the agent's files. */
bool is_own(char file[PATH_MAX]) {
    uint64_t hash = hash_of_file(file), *slot = slot_of_file(&page->sends, hash);
    bool answer = is_in_project(file);
    if (slot) *slot = hash | answer;
    return answer;
}
