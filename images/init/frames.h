/* Reads a Python process's objects and frames. Each is known by its address, and 0 is none. */
#pragma once
#include "python.h"

#define MOST_FRAMES 256

struct stack {
    int depth;
    uint64_t frames[MOST_FRAMES]; /* the innermost first */
};

/* frames.c */
uint64_t pointer_at(uint64_t address);
bool is_c_text(uint64_t address, const char *text);
bool has_type(uint64_t object, const char *name);
bool is_in_file(uint64_t code, const char *end_of_path);
bool is_named(uint64_t code, const char *name);
uint64_t code_of(uint64_t frame);
uint64_t first_argument(uint64_t frame);
uint64_t frame_of(uint64_t coroutine);
/* The frames of a suspended coroutine and of all that it awaits. */
void read_awaits(uint64_t coroutine, struct stack *stack);
/* The frame's line if its code is the agent's own, and else 0. */
int own_line_of(uint64_t frame, char file[PATH_MAX]);
/* The innermost line of the agent's own code among those that started this frame's event loop, or 0. */
int line_that_runs_loop(uint64_t handle_frame, char file[PATH_MAX]);

/* tasks.c */
/* The line of the agent's own code that waits for the task which is running these frames, or 0. */
int waiting_line(const struct source_report *report, const struct stack *running, uint64_t handle_frame,
                 char file[PATH_MAX]);
