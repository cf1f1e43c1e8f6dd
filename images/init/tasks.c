/* Finds the line of the agent's own code that waits for an asyncio task in which only libraries run.
 *
 * It follows links that prove the wait, and never picks a line for being the only one that waits:
 * that would give a background task's requests to whatever the agent was doing at the time. */
#include "frames.h"

#define MOST_LINKS 16
#define MOST_CALLBACKS 8
#define MOST_TASKS 256
#define MOST_SET_SLOTS 4096
#define REMEMBERED_RUNS 251

/* Offsets that are alike in CPython 3.10 to 3.14. */
enum {
    TYPE = 8, SIZE = 16, HELD = 16 /* by a cell, a weak reference or a task's step */,
    LIST_ITEMS = 24, SET_USED = 24, SET_MASK = 32, SET_TABLE = 40, SET_ENTRY_SIZE = 16,
    METHOD_DEFINITION = 16, METHOD_SELF = 24, FUNCTION_CODE = 48, FUNCTION_CLOSURE = 72,
    HANDLE_CALLBACK = 24, FIRST_CALLBACK = 24, MORE_CALLBACKS = 40,
    FIRST_TASK_FIELD = 96, LAST_TASK_FIELD = 168, NEXT_TASK = 152 /* from 3.14 */,
};

/* These frameworks pass a task's result through a queue. Both functions take the object of one run first. */
static const struct handover {
    const char *worker, *reader;
} HANDOVERS[] = {
    {"_run_tracked_task", "iter_graph"},          /* pydantic-graph, under pydantic-ai */
    {"run_single_turn_streamed", "stream_events"}, /* openai-agents */
};

static struct {
    const struct source_report *report;
    uint64_t running_task, handle_frame;
    int coroutine_field;
    char *file;
} search;

static uint64_t tuple_item(uint64_t tuple, int index) {
    return pointer_at(tuple + (search.report->version >= 14 ? 32 : 24) + 8 * index);
}

static void read_task(uint64_t task, struct stack *stack) {
    bool is_task = task && pointer_at(task + TYPE) == pointer_at(search.running_task + TYPE);
    read_awaits(is_task ? pointer_at(task + search.coroutine_field) : 0, stack);
}

static uint64_t task_woken_by(uint64_t callback) {
    bool wakes = has_type(callback, "builtin_function_or_method") &&
                 is_c_text(pointer_at(pointer_at(callback + METHOD_DEFINITION)), "task_wakeup");
    return wakes ? pointer_at(callback + METHOD_SELF) : 0;
}

/* The future that gather(), wait() or shield() has its caller wait for. */
static uint64_t future_ended_by(uint64_t function) {
    uint64_t cells = pointer_at(function + FUNCTION_CLOSURE), count = cells ? pointer_at(cells + SIZE) : 0;
    if (!is_in_file(pointer_at(function + FUNCTION_CODE), "/asyncio/tasks.py")) return 0;
    for (uint64_t index = 0; index < count && index < MOST_CALLBACKS; index++) {
        uint64_t held = pointer_at(tuple_item(cells, index) + HELD);
        if (has_type(held, "_asyncio.Future") || has_type(held, "_GatheringFuture")) return held;
    }
    return 0;
}

static int line_for_task(uint64_t task, const struct stack *stack, int links);

/* Two waiters give no line, since either may be the one that asked. */
static int line_for_future(uint64_t future, int links) {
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
        else waiters += is_named(pointer_at(callback + FUNCTION_CODE), "_run_until_complete_cb");
    }
    if (waiters != 1) return 0;
    if (outer) return line_for_future(outer, links + 1);
    if (!task) return line_that_runs_loop(search.handle_frame, search.file);
    struct stack stack;
    read_task(task, &stack);
    return stack.depth ? line_for_task(task, &stack, links + 1) : 0;
}

/* If so, `stack` has the task's frames from that function outwards. */
static bool is_reading(uint64_t task, const char *function, uint64_t run, struct stack *stack) {
    read_task(task, stack);
    for (int index = 0; index < stack->depth; index++) {
        if (first_argument(stack->frames[index]) != run || !is_named(code_of(stack->frames[index]), function)) continue;
        memmove(stack->frames, stack->frames + index, (stack->depth -= index) * sizeof *stack->frames);
        return true;
    }
    return false;
}

/* Gives none where there are so many that reading them would slow the agent. */
static int list_tasks(uint64_t tasks[MOST_TASKS]) {
    int count = 0;
    if (search.report->version >= 14) {
        uint64_t start = search.running_task + NEXT_TASK;
        for (uint64_t node = pointer_at(start); node && node != start; node = pointer_at(node)) {
            if (count == MOST_TASKS) return 0;
            tasks[count++] = node - NEXT_TASK;
        }
        return count;
    }
    uint64_t set = search.report->tasks, mask = pointer_at(set + SET_MASK), table = pointer_at(set + SET_TABLE);
    if (!has_type(set, "set") || pointer_at(set + SET_USED) > MOST_TASKS || mask >= MOST_SET_SLOTS) return 0;
    for (uint64_t slot = 0; slot <= mask && count < MOST_TASKS; slot++) {
        uint64_t entry = table + slot * SET_ENTRY_SIZE, reference = pointer_at(entry);
        bool is_removed = pointer_at(entry + 8) == UINT64_MAX;
        if (reference && !is_removed) tasks[count++] = pointer_at(reference + HELD);
    }
    return count;
}

static uint64_t reader_of(uint64_t run, const char *function, struct stack *stack) {
    static uint64_t last_readers[REMEMBERED_RUNS];
    uint64_t tasks[MOST_TASKS], *last = &last_readers[run % REMEMBERED_RUNS];
    if (is_reading(*last, function, run, stack)) return *last;
    for (int count = list_tasks(tasks); count--;)
        if (is_reading(tasks[count], function, run, stack)) return *last = tasks[count];
    return 0;
}

static int line_behind(uint64_t task, const struct stack *stack, int links) {
    int line = line_for_future(task, links);
    for (int index = stack->depth - 1; !line && links <= MOST_LINKS && index >= 0; index--)
        for (size_t kind = 0; kind < sizeof HANDOVERS / sizeof *HANDOVERS; kind++) {
            if (!is_named(code_of(stack->frames[index]), HANDOVERS[kind].worker)) continue;
            struct stack of_reader;
            uint64_t run = first_argument(stack->frames[index]);
            uint64_t reader = run ? reader_of(run, HANDOVERS[kind].reader, &of_reader) : 0;
            return reader ? line_for_task(reader, &of_reader, links + 1) : 0;
        }
    return line;
}

static int line_for_task(uint64_t task, const struct stack *stack, int links) {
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

int waiting_line(const struct source_report *report, const struct stack *running, uint64_t handle_frame,
                 char file[PATH_MAX]) {
    uint64_t handle = first_argument(handle_frame);
    uint64_t callback = has_type(handle, "Handle") ? pointer_at(handle + HANDLE_CALLBACK) : 0;
    bool is_step = has_type(callback, "TaskStepMethWrapper") || has_type(callback, "_asyncio.TaskStepMethWrapper");
    uint64_t task = is_step ? pointer_at(callback + HELD) : task_woken_by(callback);
    search.report = report, search.running_task = task, search.handle_frame = handle_frame, search.file = file;
    search.coroutine_field = task ? coroutine_field(task, running) : 0;
    return search.coroutine_field ? line_behind(task, running, 0) : 0;
}
