/* Who makes a bare call for the time or for entropy. */
#include <elf.h>
#include <stdio.h>
#include <stdlib.h>

#include "clocks.h"

#define CALLER_SLOTS 4096
#define ARGUMENTS_SIZE 8192
#define BARE_CALLS 1 /* sets these names apart from those that the preload library makes */

static struct caller callers[CALLER_SLOTS];
static unsigned run = 1;

struct caller *caller_of(pid_t thread) {
    struct caller *caller = &callers[thread % CALLER_SLOTS];
    if (caller->id == thread && caller->run == run) return caller;
    pid_t id = process_id(thread);
    caller = &callers[id % CALLER_SLOTS];
    if (caller->id != id || caller->run != run) *caller = (struct caller){.id = id, .run = run};
    return caller;
}

void forget_caller(pid_t thread) { caller_of(thread)->id = 0; }

void forget_callers(void) { run++; }

/* The preload library's entry, which is by the id that the process has in its own namespace. */
static struct known_process published(pid_t id) {
    const char *line = strstr(status_of(id), "\nNSpid:");
    const char *end = line ? strchr(line + 1, '\n') : NULL;
    uint32_t inner = end ? atoi((const char *)memrchr(line, '\t', end - line) ?: end) : id;
    struct known_process process = page->processes[inner % THREAD_SLOTS];
    return process.pid == inner ? process : (struct known_process){0};
}

struct identity identity_of(struct caller *caller) {
    if (caller->is_identified) return caller->identity;
    char words[ARGUMENTS_SIZE];
    ssize_t size = read_file(words, sizeof words, "/proc/%d/cmdline", caller->id);
    uint32_t name = hash_word(FIRST_HASH + BARE_CALLS, base_name(words)), arguments = 0;
    for (const char *word = words + strlen(words) + 1; word < words + size; word += strlen(word) + 1)
        arguments = hash_word(arguments + 1, word);
    struct known_process process = published(caller->id);
    caller->identity = identify(page, name, arguments, process.origin);
    if (caller->is_static) pace_if_agent(page, &caller->identity);
    if (caller->is_paced || (caller->bypasses_libc && is_paced(page, process.program)))
        mark_paced(page, caller->identity.place);
    if (compares_file_times(base_name(words))) caller->identity.has_readings = false;
    caller->is_identified = true;
    return caller->identity;
}

struct key key_of_caller(struct caller *caller, enum purpose purpose, uint32_t label, uint64_t count) {
    struct identity identity = identity_of(caller);
    struct key key = derive(key_of(page->seed), SYSTEM_CALL, identity.name, identity.ordinal);
    return derive(key, purpose, label, count);
}

void pace_process(pid_t thread) {
    struct caller *caller = caller_of(thread);
    mark_paced(page, caller->is_identified ? caller->identity.place : 0);
    if (!caller->is_paced) mark_paced(page, published(caller->id).program);
    caller->is_paced = true;
}

uint64_t auxiliary_value(pid_t process, uint64_t type) {
    Elf64_auxv_t entries[64];
    ssize_t size = read_file((char *)entries, sizeof entries, "/proc/%d/auxv", process);
    for (ssize_t index = 0; index < size / (ssize_t)sizeof *entries; index++)
        if (entries[index].a_type == type) return entries[index].a_un.a_val;
    return 0;
}
