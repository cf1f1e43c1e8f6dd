/* Finds the line of the agent's own code that waits for an asyncio task in which only libraries run.
 *
 * It follows links that prove the wait, and never picks a line for being the only one that waits:
 * that would give a background task's requests to whatever the agent was doing at the time.
 * The preload library compiles this file too. */
#include "frames.h"

#define MOST_CALLBACKS 8

/* Offsets that are alike in CPython 3.10 to 3.14. */
enum {
    METHOD_DEFINITION = 16, METHOD_SELF = 24, FUNCTION_CLOSURE = 72,
    HANDLE_CALLBACK = 24, FIRST_CALLBACK = 24, MORE_CALLBACKS = 40,
    FIRST_TASK_FIELD = 96, LAST_TASK_FIELD = 168,
};

static struct search {
    uint64_t task_type, handle_frame;
    int coroutine_field;
    char *file;
} search;

void begin_search(char file[PATH_MAX]) { search = (struct search){.file = file}; }

/* With no running task to show where a task holds its coroutine, the first one that is read does. */
static void learn_from(uint64_t task) {
    if (!has_type(task, "_asyncio.Task")) return;
    uint64_t type = pointer_at(task + TYPE), size = pointer_at(type + TYPE_SIZE);
    for (unsigned field = FIRST_TASK_FIELD; field <= LAST_TASK_FIELD && field < size && !search.task_type; field += 8)
        if (has_type(pointer_at(task + field), "coroutine")) search.task_type = type, search.coroutine_field = field;
}

void read_task(uint64_t task, struct stack *stack) {
    if (!search.task_type) learn_from(task);
    bool is_task = task && search.task_type && pointer_at(task + TYPE) == search.task_type;
    read_awaits(is_task ? pointer_at(task + search.coroutine_field) : 0, stack);
}

static uint64_t task_woken_by(uint64_t callback) {
    bool wakes = has_type(callback, "builtin_function_or_method") &&
                 is_c_text(pointer_at(pointer_at(callback + METHOD_DEFINITION)), "task_wakeup");
    return wakes ? pointer_at(callback + METHOD_SELF) : 0;
}

uint64_t future_held_by(uint64_t function) {
    uint64_t cells = pointer_at(function + FUNCTION_CLOSURE), count = cells ? pointer_at(cells + SIZE) : 0;
    for (uint64_t index = 0; index < count && index < MOST_CALLBACKS; index++) {
        uint64_t held = pointer_at(tuple_item(cells, index) + HELD);
        if (has_type(held, "_asyncio.Future") || has_type(held, "_GatheringFuture")) return held;
    }
    return 0;
}

/* The future that gather(), wait() or shield() has its caller wait for. */
static uint64_t future_ended_by(uint64_t function) {
    return is_in_file(pointer_at(function + FUNCTION_CODE), "/asyncio/tasks.py") ? future_held_by(function) : 0;
}

/* Two waiters give no line, since either may be the one that asked. */
int line_for_future(uint64_t future, int links) {
    static struct stack stacks[MOST_LINKS + 1];
    uint64_t list = pointer_at(future + MORE_CALLBACKS), more = list ? pointer_at(list + SIZE) : 0;
    uint64_t task = 0, outer = 0, found;
    int waiters = 0;
    if (links > MOST_LINKS || more > MOST_CALLBACKS) return 0;
    for (uint64_t index = 0; index <= more; index++) {
        uint64_t callback = !index ? pointer_at(future + FIRST_CALLBACK)
                                   : tuple_item(pointer_at(pointer_at(list + LIST_ITEMS) + 8 * (index - 1)), 0);
        if ((found = task_woken_by(callback))) task = found, waiters++;
        else if (!has_type(callback, "function")) continue;
        else if ((found = future_ended_by(callback))) outer = found, waiters++;
        else waiters += has_name(pointer_at(callback + FUNCTION_CODE), "_run_until_complete_cb");
    }
    if (waiters != 1) return 0;
    if (outer) return line_for_future(outer, links + 1);
    if (!task) return line_that_runs_loop(search.handle_frame ?: frame_that_completes(future), search.file);
    read_task(task, &stacks[links]);
    return stacks[links].depth ? line_for_task(task, &stacks[links], links + 1) : 0;
}

static int line_behind(uint64_t task, const struct stack *stack, int links) {
    return line_for_future(task, links) ?: links <= MOST_LINKS ? line_of_reader(task, stack, links) : 0;
}

int line_for_task(uint64_t task, const struct stack *stack, int links) {
    for (int index = 0, line; index < stack->depth; index++)
        if ((line = own_line_of(stack->frames[index], search.file))) return line;
    return line_behind(task, stack, links);
}

/* Where a task holds its coroutine differs between releases, so the running one shows it. */
static int coroutine_field(uint64_t task, const struct stack *running) {
    for (int field = FIRST_TASK_FIELD; field <= LAST_TASK_FIELD; field += 8) {
        uint64_t frame = frame_of(pointer_at(task + field));
        for (int index = 0; index < running->depth; index++)
            if (running->frames[index] == frame) return field;
    }
    return 0;
}

uint64_t task_run_by(uint64_t handle_frame) {
    uint64_t handle = first_argument(handle_frame);
    uint64_t callback = has_type(handle, "Handle") ? pointer_at(handle + HANDLE_CALLBACK) : 0;
    bool is_step = has_type(callback, "TaskStepMethWrapper") || has_type(callback, "_asyncio.TaskStepMethWrapper");
    return is_step ? pointer_at(callback + HELD) : task_woken_by(callback);
}

int waiting_line(const struct stack *running, uint64_t handle_frame, char file[PATH_MAX]) {
    uint64_t task = task_run_by(handle_frame);
    int field = task ? coroutine_field(task, running) : 0;
    if (!field) return 0;
    search = (struct search){pointer_at(task + TYPE), handle_frame, field, file};
    return line_behind(task, running, 0);
}
