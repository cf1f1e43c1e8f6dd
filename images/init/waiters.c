/* Finds the line that waits for work which went through a queue: a framework's, the MCP SDK's or a thread pool's.
 *
 * As in tasks.c, a waiter counts only if it holds the very object or number that the work has. */
#include "python.h"

#define REMEMBERED_RUNS 251
#define FUTURE_ATTRIBUTES 6
#define HANDOVER_DEPTH 12
#define READINGS_OF_A_RUNNING_THREAD 3

/* These frameworks pass a task's result through a queue. Both functions take the object of one run first. */
static const struct handover {
    const char *worker, *reader;
} HANDOVERS[] = {
    {"_run_tracked_task", "iter_graph"},          /* pydantic-graph, under pydantic-ai */
    {"run_single_turn_streamed", "stream_events"}, /* openai-agents */
};

/* If so, `stack` has the task's frames from that function outwards. */
static bool is_reading(uint64_t task, const char *function, uint64_t run, struct stack *stack) {
    read_task(task, stack);
    for (int index = 0; index < stack->depth; index++) {
        if (first_argument(stack->frames[index]) != run || !has_name(code_of(stack->frames[index]), function)) continue;
        memmove(stack->frames, stack->frames + index, (stack->depth -= index) * sizeof *stack->frames);
        return true;
    }
    return false;
}

static uint64_t reader_of(uint64_t worker, uint64_t run, const char *function, struct stack *stack) {
    static uint64_t last_readers[REMEMBERED_RUNS];
    uint64_t tasks[MOST_TASKS], *last = &last_readers[run % REMEMBERED_RUNS];
    if (is_reading(*last, function, run, stack)) return *last;
    for (int count = list_tasks(worker, tasks); count--;)
        if (is_reading(tasks[count], function, run, stack)) return *last = tasks[count];
    return 0;
}

int line_of_reader(uint64_t task, const struct stack *stack, int links) {
    for (int index = stack->depth - 1; index >= 0; index--)
        for (size_t kind = 0; kind < sizeof HANDOVERS / sizeof *HANDOVERS; kind++) {
            if (!has_name(code_of(stack->frames[index]), HANDOVERS[kind].worker)) continue;
            struct stack of_reader;
            uint64_t run = first_argument(stack->frames[index]);
            uint64_t reader = run ? reader_of(task, run, HANDOVERS[kind].reader, &of_reader) : 0;
            return reader ? line_for_task(reader, &of_reader, links + 1) : 0;
        }
    return 0;
}

static bool is_number(uint64_t object, uint32_t number) {
    uint64_t size = pointer_at(object + SIZE);
    if (minor_version >= 12) size = (size & 3) == 2 ? UINT64_MAX : size >> 3;
    uint32_t digit = 0;
    return has_type(object, "int") && size <= 1 && (!size || fetch(object + SIZE + 8, &digit, sizeof digit)) && digit == number;
}

/* The frame in which the SDK, 2.x or 1.x, waits for the answer to the request with this id. */
static uint64_t frame_that_asks(const struct stack *stack, uint32_t id) {
    for (const uint64_t *frame = stack->frames; frame < stack->frames + stack->depth; frame++) {
        bool asks = runs(*frame, "/mcp/shared/jsonrpc_dispatcher.py", "send_raw_request") ||
                    runs(*frame, "/mcp/shared/session.py", "send_request");
        if (asks && is_number(local_named(*frame, "request_id"), id)) return *frame;
    }
    return 0;
}

int line_for_mcp_request(uint64_t frame, uint32_t id, char file[PATH_MAX]) {
    uint64_t tasks[MOST_TASKS], message = 0, writer = 0;
    for (int depth = 0; frame && depth < MOST_FRAMES && !writer; depth++, frame = outer_frame(frame)) {
        if (runs(frame, "/asyncio/events.py", "_run")) writer = task_run_by(frame);
        else if (has_name(code_of(frame), "stdin_writer")) message = local_named(frame, "session_message");
    }
    char found_file[PATH_MAX];
    int line = 0, askers = 0;
    begin_search(found_file);
    for (int count = writer && message ? list_tasks(writer, tasks) : 0; count--;) {
        struct stack stack;
        read_task(tasks[count], &stack);
        uint64_t asker = frame_that_asks(&stack, id);
        if (!asker) continue;
        /* Each session counts its own ids. 2.x also keeps the message, and with 1.x all askers must agree. */
        uint64_t kept = local_named(asker, "msg");
        if (kept && kept != attribute_at(message, 0) && kept != attribute_at(message, 1)) continue;
        int found = line_for_task(tasks[count], &stack, 0);
        if (!found || (askers++ && (found != line || strcmp(file, found_file)))) return 0;
        line = found, strcpy(file, found_file);
    }
    return line;
}

static bool completes(uint64_t frame, uint64_t future) {
    return runs(frame, LOOP_FILE, "run_until_complete") && local_named(frame, "future") == future;
}

uint64_t frame_that_completes(uint64_t future) { return find_frame(completes, future, MOST_FRAMES); }

static bool hands_over(uint64_t frame, uint64_t item) {
    if (runs(frame, "/asyncio/threads.py", "to_thread")) return local_named(frame, "func_call") == attribute_at(item, 1);
    bool holds_item = (runs(frame, POOL_FILE, "submit") && local_named(frame, "w") == item) ||
                      (runs(frame, "/asyncio/futures.py", "wrap_future") && local_named(frame, "future") == attribute_at(item, 0));
    return holds_item && runs(outer_frame(frame), LOOP_FILE, "run_in_executor");
}

/* The asyncio future that will be given the result of a pool's future. */
static uint64_t future_chained_to(uint64_t future) {
    for (int index = 0; has_type(future, "Future") && index < FUTURE_ATTRIBUTES; index++) {
        uint64_t list = attribute_at(future, index);
        uint64_t callback = has_type(list, "list") && pointer_at(list + SIZE) == 1 ? pointer_at(pointer_at(list + LIST_ITEMS)) : 0;
        if (has_type(callback, "function") && has_name(pointer_at(callback + FUNCTION_CODE), "_call_set_state"))
            return future_held_by(callback);
    }
    return 0;
}

/* The pool's thread may get here before the task that gave it the work has begun to wait. That task is
 * then still on its thread's stack, and since it runs on, it can slip between our two looks. */
int line_for_work(uint64_t item, char file[PATH_MAX]) {
    static bool is_searching;
    int line = 0;
    if (is_searching || minor_version < 10) return 0;
    is_searching = true;
    for (int reading = 0; !line && reading < READINGS_OF_A_RUNNING_THREAD; reading++) {
        forget_memory(), begin_search(file);
        uint64_t future = future_chained_to(attribute_at(item, 0));
        /* Then the work is not asyncio's, and a pool of many threads is slow to read. */
        if (reading && !future && !has_type(attribute_at(item, 1), "functools.partial")) break;
        line = (future ? line_for_future(future, 0) : 0) ?: line_from(find_frame(hands_over, item, HANDOVER_DEPTH), file);
    }
    is_searching = false;
    return line;
}
