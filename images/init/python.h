/* What the init does for a Python agent's source lines, and for a debugger. */
#pragma once
#include <limits.h>

#include "init.h"
#include "network_requests.h"

/* frames.c */
/* The innermost line of the agent's own code on the caller's stack, or else in a task that waits for it; or 0. */
int own_line(pid_t caller, const struct source_report *report, char file[PATH_MAX]);
/* To be called when a thread's id may come to mean another program. */
void forget_library_code(void);
/* False once the main module has ended, as when Python prints the exception that ended it. True in another thread. */
bool is_program_running(pid_t caller, const struct source_report *report);

/* sources.c */
/* Copies in the data of a preload library's request. False unless it is made by the system call of this number. */
bool read_request(const struct seccomp_notif *call, int number, void *data, size_t size);
/* 1 or 2 if the descriptor is the agent's standard output or error, and else 0. */
int stream_of(pid_t thread, int descriptor);
