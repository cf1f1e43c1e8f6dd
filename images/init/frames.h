/* Reads a Python process's objects and frames. Each is known by its address, and 0 is none. */
#pragma once
#include <limits.h>
#include <stdbool.h>
#include <string.h>
#include <sys/types.h>

#include "network_requests.h"

#define MOST_FRAMES 256
#define MOST_LINKS 16
#define POOL_FILE "/concurrent/futures/thread.py"

/* Offsets that are alike in all versions that are read. */
enum {
    TYPE = 8, SIZE = 16, TYPE_SIZE = 32, BYTES_DATA = 32, LIST_ITEMS = 24, FUNCTION_CODE = 48,
    HELD = 16 /* by a cell, a weak reference, a task's step, an asynchronous generator's awaitable, and in 3.10 a coroutine */,
};

struct stack {
    int depth;
    uint64_t frames[MOST_FRAMES]; /* the innermost first */
};

/* The init and the preload library each have their own of these five. */
/* Copies the agent's memory. False if it cannot be read. */
bool fetch(uint64_t address, void *buffer, size_t size);
/* Whether a code object's file is the agent's own. */
bool is_own(char file[PATH_MAX]);
/* The line that waits for this work item of a thread pool, or 0. */
int line_for_work(uint64_t item, char file[PATH_MAX]);
/* The line that reads this task's result from a framework's queue, or 0. */
int line_of_reader(uint64_t task, const struct stack *stack, int links);
/* The frame of run_until_complete() in which another thread waits for this future. */
uint64_t frame_that_completes(uint64_t future);

/* frames.c */
extern int minor_version;
/* It comes before all the others. False for a version of Python that is not known. */
bool begin_reading(pid_t reader, const struct source_report *report);
uint64_t pointer_at(uint64_t address);
uint64_t tuple_item(uint64_t tuple, int index);
bool is_c_text(uint64_t address, const char *text);
bool is_text(uint64_t string, const char *text);
bool has_type(uint64_t object, const char *name);
bool is_in_file(uint64_t code, const char *end_of_path);
bool has_name(uint64_t code, const char *name);
bool is_installed(const char *file);
uint64_t innermost_frame(uint64_t thread_state);
uint64_t outer_frame(uint64_t frame);
uint64_t code_of(uint64_t frame);
uint64_t globals_of(uint64_t frame);
bool runs(uint64_t frame, const char *end_of_path, const char *function);
/* A number that stays the same for as long as the frame is at one instruction. */
int instruction_of(uint64_t frame);
uint64_t first_argument(uint64_t frame);
uint64_t local_named(uint64_t frame, const char *name);
uint64_t frame_of(uint64_t coroutine);
/* The frames of a suspended coroutine and of all that it awaits. */
void read_awaits(uint64_t coroutine, struct stack *stack);
/* The frame's line if its code is the agent's own, and else 0. */
int own_line_of(uint64_t frame, char file[PATH_MAX]);
/* The innermost line of the agent's own code from this frame outwards, or else in a task that waits for it; or 0. */
int line_from(uint64_t frame, char file[PATH_MAX]);
/* The innermost line of the agent's own code among those that started this frame's event loop, or 0. */
int line_that_runs_loop(uint64_t frame, char file[PATH_MAX]);
/* False once the main module has ended, as when Python prints the exception that ended it. True in another thread. */
bool is_program_running(uint64_t innermost);
/* To be called when a thread's id may come to mean another program. */
void forget_library_code(void);

/* tasks.c */
/* The line of the agent's own code that waits for the task which is running these frames, or 0. */
int waiting_line(const struct stack *running, uint64_t handle_frame, char file[PATH_MAX]);
/* The task whose step this frame of a handle runs. */
uint64_t task_run_by(uint64_t handle_frame);
/* Begins a search that starts from no running task. The three below write to `file`. */
void begin_search(char file[PATH_MAX]);
void read_task(uint64_t task, struct stack *stack);
int line_for_task(uint64_t task, const struct stack *stack, int links);
int line_for_future(uint64_t future, int links);
/* The asyncio future that a function holds in its closure. */
uint64_t future_held_by(uint64_t function);
