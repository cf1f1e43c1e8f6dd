/* Gives each start of a program the identity that the same start had in the recording.
 *
 * A recording numbers the starts of one name as they come. A replay may start them in another
 * order, so each takes the number of the recorded start that is most like it. */
#pragma once
#include <stdbool.h>

#include "keys.h"
#include "shared_page.h"

#define FIRST_HASH 2166136261

struct identity {
    uint32_t name, ordinal;
    uint32_t place;    /* in the run's own log, from 1; 0 if that is full */
    bool has_readings; /* the recording's are to be given back to it */
};

static inline uint32_t hash_word(uint32_t hash, const char *text) {
    for (; *text; text++) hash = (hash ^ (unsigned char)*text) * 16777619;
    return hash;
}

static inline const char *base_name(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

static inline uint64_t descend(uint64_t lineage, uint32_t kind, uint64_t count) {
    uint64_t mixed = (lineage ^ (count << 8 | kind)) * 0x9e3779b97f4a7c15;
    return (mixed ^ mixed >> 29) * 0xbf58476d1ce4e5b9 + 1;
}

static inline uint32_t at_most(uint32_t count, uint32_t most) { return count < most ? count : most; }

static inline struct program *claim_likest(struct run_log *log, struct program start) {
    for (;;) {
        struct program *best = NULL, *end = log->programs + at_most(log->program_count, MOST_PROGRAMS);
        int most = -1;
        for (struct program *other = log->programs; other < end && most < 3; other++) {
            if (other->name != start.name || other->is_claimed) continue;
            int likeness = 2 * (other->arguments == start.arguments) + (other->origin == start.origin);
            if (likeness > most) best = other, most = likeness;
        }
        if (!best || !__atomic_exchange_n(&best->is_claimed, 1, __ATOMIC_SEQ_CST)) return best;
    }
}

static inline bool is_recorded(const struct run_log *log, struct program start) {
    for (uint32_t index = 0; index < at_most(log->program_count, MOST_PROGRAMS); index++)
        if (log->programs[index].name == start.name && log->programs[index].ordinal == start.ordinal)
            return true;
    return false;
}

static inline struct identity identify(struct shared_page *page, uint32_t name, uint32_t arguments,
                                       uint32_t origin) {
    struct program start = {.name = name, .origin = origin};
    /* Arguments may hold a secret, so only a digest that needs the seed is kept. */
    if (page->entropy_pinned) start.arguments = derive(key_of(page->seed), DIGEST, arguments, 0).words[0];
    const struct program *recorded = claim_likest(&page->recorded, start);
    do start.ordinal = __atomic_fetch_add(&page->program_starts[name % PROGRAM_SLOTS], 1, __ATOMIC_SEQ_CST);
    while (!recorded && is_recorded(&page->recorded, start));
    if (recorded) start.ordinal = recorded->ordinal;
    uint32_t index = __atomic_fetch_add(&page->own.program_count, 1, __ATOMIC_SEQ_CST);
    if (index >= MOST_PROGRAMS) return (struct identity){name, start.ordinal, 0, false};
    page->own.programs[index] = start;
    return (struct identity){name, start.ordinal, index + 1, recorded && !recorded->is_paced};
}

static inline void mark_paced(struct shared_page *page, uint32_t place) {
    if (place - 1 < MOST_PROGRAMS) page->own.programs[place - 1].is_paced = 1;
}

static inline bool is_paced(const struct shared_page *page, uint32_t place) {
    return place - 1 < MOST_PROGRAMS && page->own.programs[place - 1].is_paced;
}

/* The run's first program is the agent, whose clock follows the recorded answers. */
static inline void pace_if_agent(struct shared_page *page, struct identity *identity) {
    if (__atomic_exchange_n(&page->has_agent, 1, __ATOMIC_SEQ_CST)) return;
    mark_paced(page, identity->place);
    identity->has_readings = false;
}

/* These set the times of files against the clock, and a new file has the run's time. */
static inline bool compares_file_times(const char *program) {
    static const char *const NAMES[] = {"ls", "dir", "vdir", "find", "make", "gmake", "ninja", "tar"};
    for (size_t index = 0; index < sizeof NAMES / sizeof *NAMES; index++)
        if (!strcmp(program, NAMES[index])) return true;
    return false;
}

/* Its pages put the time into requests, which another of its processes sends. */
static inline bool is_a_browser(const char *program) {
    static const char *const STARTS[] = {"chromium", "chrome", "headless_shell", "msedge", "firefox"};
    for (size_t index = 0; index < sizeof STARTS / sizeof *STARTS; index++)
        if (!strncmp(program, STARTS[index], strlen(STARTS[index]))) return true;
    return false;
}

static inline bool is_logged(const struct shared_page *page, struct identity identity) {
    return identity.place && !is_paced(page, identity.place);
}

static inline uint64_t first_lineage(struct identity identity) {
    return descend(identity.name, PROGRAM, identity.ordinal);
}
