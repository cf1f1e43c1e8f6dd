/* Finds things in a Python agent that no link from the calling thread leads to: other threads' frames, and all tasks. */
#include "python.h"

#define MOST_THREADS 256
#define MOST_GLOBALS 1024
#define MOST_SET_SLOTS 4096

enum {
    EARLIER_STATE = 0, LATER_STATE = 8, MODULE_DICT = 16, DICT_KEYS = 32, DICT_VALUES = 40,
    SET_USED = 24, SET_MASK = 32, SET_TABLE = 40, SET_ENTRY_SIZE = 16, NEXT_TASK = 152 /* from 3.14 */,
};

/* The array in which an instance of a plain class keeps its attributes. Each version has put it elsewhere. */
static uint64_t values_of(uint64_t object) {
    if (minor_version >= 13) return object + 24;
    if (minor_version == 11 && pointer_at(object - 32)) return pointer_at(object - 32);
    uint64_t dict = pointer_at(minor_version == 10 ? object + 16 : object - 24);
    return dict & 1 ? dict + 1 : pointer_at(dict + DICT_VALUES);
}

uint64_t attribute_at(uint64_t object, int index) {
    uint64_t values = object ? values_of(object) : 0;
    return values ? pointer_at(values + 8 * index) : 0;
}

static uint64_t global_named(uint64_t dict, const char *name) {
    uint64_t keys = pointer_at(dict + DICT_KEYS), sizes = pointer_at(keys + 8), entries, count, entry_size = 24;
    if (minor_version == 10) {
        entries = keys + 40 + sizes * (sizes <= 0xff ? 1 : 2), count = pointer_at(keys + 32);
    } else {
        entries = keys + 32 + (1ul << (sizes >> 8 & 31)), count = pointer_at(keys + 24);
        if (sizes >> 16 & 0xff) entry_size = 16; /* all keys are strings, which hold their own hashes */
    }
    for (uint64_t index = 0; index < count && index < MOST_GLOBALS; index++) {
        uint64_t end = entries + (index + 1) * entry_size;
        if (is_text(pointer_at(end - 16), name)) return pointer_at(end - 8);
    }
    return 0;
}

static uint64_t frame_in_thread(uint64_t state, bool (*suits)(uint64_t, uint64_t), uint64_t subject, int depth) {
    for (uint64_t frame = innermost_frame(state); frame && depth--; frame = outer_frame(frame))
        if (suits(frame, subject)) return frame;
    return 0;
}

uint64_t find_frame(bool (*suits)(uint64_t frame, uint64_t subject), uint64_t subject, int depth) {
    uint64_t frame = frame_in_thread(callers_state, suits, subject, depth);
    for (int link = EARLIER_STATE; link <= LATER_STATE; link += LATER_STATE) {
        uint64_t state = callers_state;
        for (int count = 0; !frame && count < MOST_THREADS && (state = pointer_at(state + link)); count++)
            frame = frame_in_thread(state, suits, subject, depth);
    }
    return frame;
}

static bool runs_a_loop(uint64_t frame, uint64_t unused) { return (void)unused, runs(frame, LOOP_FILE, "run_forever"); }

static struct known_set {
    uint64_t state, address;
} known_set;

void forget_tasks(void) { known_set = (struct known_set){0}; }

/* asyncio's set of weak references to its tasks, up to 3.13. */
static uint64_t set_of_tasks(void) {
    if (known_set.state == callers_state && has_type(known_set.address, "set")) return known_set.address;
    uint64_t frame = find_frame(runs_a_loop, 0, MOST_FRAMES);
    uint64_t globals = frame ? globals_of(frame) : 0;
    uint64_t module = has_type(globals, "dict") ? global_named(globals, "tasks") : 0;
    if (!has_type(module, "module")) return 0;
    uint64_t weak = global_named(pointer_at(module + MODULE_DICT), minor_version >= 12 ? "_scheduled_tasks" : "_all_tasks");
    known_set = (struct known_set){callers_state, attribute_at(weak, 0)};
    return known_set.address;
}

int list_tasks(uint64_t any_task, uint64_t tasks[MOST_TASKS]) {
    int count = 0;
    if (minor_version >= 14) {
        uint64_t start = any_task + NEXT_TASK;
        for (uint64_t node = pointer_at(start); node && node != start; node = pointer_at(node)) {
            if (count == MOST_TASKS) return 0;
            tasks[count++] = node - NEXT_TASK;
        }
        return count;
    }
    uint64_t set = set_of_tasks(), mask = pointer_at(set + SET_MASK), table = pointer_at(set + SET_TABLE);
    if (!has_type(set, "set") || pointer_at(set + SET_USED) > MOST_TASKS || mask >= MOST_SET_SLOTS) return 0;
    for (uint64_t slot = 0; slot <= mask && count < MOST_TASKS; slot++) {
        uint64_t entry = table + slot * SET_ENTRY_SIZE, reference = pointer_at(entry);
        bool is_removed = pointer_at(entry + 8) == UINT64_MAX;
        if (reference && !is_removed) tasks[count++] = pointer_at(reference + HELD);
    }
    return count;
}
