/* What the init does for a Python agent's source lines, and for a debugger. */
#pragma once
#include "frames.h"
#include "init.h"
#include "sends.h"

#define MOST_TASKS 256
#define LOOP_FILE "/asyncio/base_events.py"

/* python_memory.c */
/* The state of the thread that waits for us. */
extern uint64_t callers_state;
/* Every reading begins here. Returns the caller's innermost frame, or 0. */
uint64_t callers_frame(pid_t caller, const struct source_report *report);
/* Has the next reads see what other threads have changed since. */
void forget_memory(void);

/* python_objects.c */
/* The value of a plain object's attribute, by the order in which its class sets them. */
uint64_t attribute_at(uint64_t object, int index);
/* The first frame that suits among the `depth` innermost of each thread, or 0. */
uint64_t find_frame(bool (*suits)(uint64_t frame, uint64_t subject), uint64_t subject, int depth);
/* Gives none where there are so many that reading them would slow the agent. It may leave out `any_task`. */
int list_tasks(uint64_t any_task, uint64_t tasks[MOST_TASKS]);
void forget_tasks(void);

/* waiters.c */
/* The line that waits for the request with this id, which the MCP SDK's task is writing in `frame`; or 0. */
int line_for_mcp_request(uint64_t frame, uint32_t id, char file[PATH_MAX]);

/* call_sources.c */
/* These tell the runner a call's line, with what it needs to know that call when it comes. */
void report_mcp_message(pid_t caller, const struct source_report *report);
void report_grpc_call(pid_t caller, const struct source_report *report);

/* sources.c */
/* Copies in the data of a preload library's request. False unless it is made by the system call of this number. */
bool read_request(const struct seccomp_notif *call, int number, void *data, size_t size);
/* 1 or 2 if the descriptor is the agent's standard output or error, and else 0. */
int stream_of(pid_t thread, int descriptor);
