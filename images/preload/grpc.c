/* Has the init note the line that begins a call of grpcio.
 *
 * gRPC sends from threads of its own, often after the agent has moved on. But as its core makes a call, it
 * reads the wall clock in the agent's thread, beneath one of a few functions of grpcio. */
#include "../init/frames.h"
#include "python.h"

#define MOST_INNER_FRAMES 16

bool has_grpc;

/* The core reads the clock several times for one call. */
static __thread struct position {
    uint64_t frame, first_argument;
    int instruction;
} reported;

static bool makes_a_call(uint64_t frame) {
    uint64_t code = code_of(frame);
    if (has_name(code, "__init__")) return is_in_file(code, "/grpc/aio/_call.py");
    bool may = has_name(code, "_blocking") || has_name(code, "create") || has_name(code, "__call__");
    return may && is_in_file(code, "/grpc/_channel.py") && !local_named(frame, "call");
}

/* The core calls back into Python for its locks, so the frame need not be the innermost. */
static bool is_in_reported_call(uint64_t frame) {
    for (int depth = 0; frame && frame != reported.frame && depth < MOST_INNER_FRAMES; depth++) frame = outer_frame(frame);
    return frame && frame == reported.frame && instruction_of(frame) == reported.instruction &&
           first_argument(frame) == reported.first_argument;
}

static bool is_a_new_call(clockid_t clock, uint64_t frame) {
    if (reported.frame && is_in_reported_call(frame)) return false;
    bool is_new = clock == CLOCK_REALTIME && makes_a_call(frame);
    reported = is_new ? (struct position){frame, first_argument(frame), instruction_of(frame)} : (struct position){0};
    return is_new;
}

void look_for_grpc_call(clockid_t clock) {
    if (clock != CLOCK_REALTIME && !reported.frame) return;
    int saved = errno;
    uint64_t frame = begin_own_reading();
    bool is_new = frame && is_a_new_call(clock, frame);
    if (frame) end_own_reading();
    if (is_new) report_source(CALLS_GRPC, 0);
    errno = saved;
}
