/* What the files that carry the agent's streams, terminal and signals know of each other. */
#pragma once
#include <signal.h>
#include <termios.h>

#include "init.h"

enum stream_kind { PIPE_STREAM, TERMINAL_STREAM, NULL_STREAM };
/* An index of outputs. The other two are standard output (1) and standard error (2). */
#define TERMINAL_OUTPUT 0
#define OUTPUTS 3

/* watch.c: the signals that the agent starts out ignoring. */
extern sigset_t callers_ignored;

/* output.c */
/* `stream` is its number for the runner. `destination` is the caller's descriptor, or -1. */
void add_output(int index, int source, int stream, int destination);
void limit_output(int stream, long long size);
void output_sources(struct pollfd sources[2 * OUTPUTS]);
void on_output_sources(const struct pollfd sources[2 * OUTPUTS]);
void before_write(int descriptor);
/* Reports all that has been written so far. */
void drain_output(void);
/* These also wait until the caller has taken it: what is for its terminal, or all. */
void flush_terminal(void);
void flush_output(void);
void close_outputs(void);
void release_unused_destinations(void);

/* input.c */
/* Returns the agent's standard input. */
int open_input(enum stream_kind kind);
void queue_input(const char *data, size_t size);
void end_input(void);
void input_sources(struct pollfd sources[2]);
void on_input_sources(const struct pollfd sources[2]);
void note_input_taken(const struct seccomp_notif *call);
void close_input(void);
void release_unused_input(void);

/* terminal.c: the agent's terminal. */
extern int terminal_master, terminal_slave;
void open_terminal(const struct termios *modes, int rows, int columns);
void resize_terminal(int rows, int columns);
void queue_keys(const char *data, size_t size);
struct pollfd keys_source(void);
void pump_keys(void);
void hang_up_terminal(void);

/* mirror.c: the caller's terminal, in a recording. */
/* Opens the agent's terminal too. Returns the descriptor to which its output goes. */
int open_mirror(int callers);
void add_mirror_rules(void);
void mirror_modes(void);
void before_terminal_call(const struct seccomp_notif *call);
void mirror_sources(struct pollfd sources[2]);
void on_mirror_sources(const struct pollfd sources[2]);
/* Makes the agent's terminal's output fit the caller's. Returns its new size. */
size_t adapt_output(char *data, size_t size);
void close_mirror(void);

/* readers.c */
bool is_the_terminal(pid_t thread, int descriptor);
bool call_awaits_keys(pid_t thread, long call, const unsigned long long arguments[2]);
bool someone_awaits_keys(void);

/* signals.c */
void catch_signals(bool leaves_group);
struct pollfd signal_source(void);
void hear_signals(void);
void on_signal_to_runner(int number);
void signal_agent(int number, bool to_group);
void follow_stops(void);
void continue_agent(void);
void end_signals(void);
