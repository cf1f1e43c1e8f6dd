/* Sets up the agent's standard streams, and hands calls, commands and events to their files. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "streams.h"

enum { SIGNALS, OUTPUT, INPUT = OUTPUT + 2 * OUTPUTS, MIRROR = INPUT + 2, KEYS = MIRROR + 2, SOURCES };

static int kinds[3], rows, columns;
static struct termios modes;
static bool has_modes, has_terminal;

/* The modes are four sets of flags and then the control characters, each in 32 bits. */
static void describe_streams(const struct command *command) {
    unsigned long long ignored = 0;
    uint32_t numbers[4 + NCCS] = {0};
    sscanf(command->words, "%d %d %d %d %d %llu", kinds, kinds + 1, kinds + 2, &rows, &columns, &ignored);
    has_terminal = kinds[0] == TERMINAL_STREAM || kinds[1] == TERMINAL_STREAM || kinds[2] == TERMINAL_STREAM;
    has_modes = command->size > 0;
    memcpy(numbers, command->data, command->size < sizeof numbers ? command->size : sizeof numbers);
    modes = (struct termios){.c_iflag = numbers[0], .c_oflag = numbers[1], .c_cflag = numbers[2], .c_lflag = numbers[3]};
    for (int index = 0; index < NCCS; index++) modes.c_cc[index] = numbers[4 + index];
    if (!is_watching) sigemptyset(&callers_ignored);
    for (int number = 1; number < 32; number++)
        if (ignored >> number & 1) sigaddset(&callers_ignored, number);
}

void open_streams(int streams[3]) {
    if (is_watching) catch_signals(has_terminal);
    if (has_terminal) {
        int first = kinds[1] == TERMINAL_STREAM ? 1 : kinds[2] == TERMINAL_STREAM ? 2 : 0, destination = -1;
        if (is_watching) destination = open_mirror(first);
        else open_terminal(has_modes ? &modes : NULL, rows, columns);
        add_output(TERMINAL_OUTPUT, terminal_master, first == 1 ? 1 : 2, destination);
    }
    streams[0] = open_input(kinds[0]);
    for (int index = 1; index < 3; index++) {
        int ends[2];
        if (kinds[index] == TERMINAL_STREAM) {
            streams[index] = fcntl(terminal_slave, F_DUPFD_CLOEXEC, 3);
            continue;
        }
        if (pipe2(ends, O_CLOEXEC)) die("making a pipe");
        streams[index] = ends[1];
        add_output(index, ends[0], index, is_watching ? index : -1);
    }
}

/* With no terminal, a recorded agent stays in the caller's process group. */
void enter_streams(const int streams[3]) {
    if (has_terminal) {
        signal(SIGTTOU, SIG_IGN);
        setpgid(0, 0);
        tcsetpgrp(terminal_slave, getpid());
    } else if (!is_watching) {
        setsid();
    }
    /* glibc's posix_spawn(), which started us, left its own two signals ignored. */
    for (int number = 32; number <= 33; number++) syscall(SYS_rt_sigaction, number, (long[4]){0}, NULL, 8);
    for (int index = 0; index < 3; index++) dup2(streams[index], index);
}

static void add_rules(void) {
    if (has_terminal && is_watching) add_mirror_rules();
}

static bool on_call(const struct seccomp_notif *call) {
    bool writes = (call->data.nr == SYS_write || call->data.nr == SYS_writev) && call->data.args[0] <= 2;
    /* What is written from here on comes after the signal. */
    if (writes) hear_signals(), before_write(call->data.args[0]);
    else if (!is_passing) before_terminal_call(call);
    if (!is_passing) note_input_taken(call);
    return false;
}

static void end_run(void) {
    hear_signals();
    close_input();
    flush_output();
    close_mirror();
    end_signals();
    if (!is_watching) close_outputs();
}

static bool obey(const struct command *command) {
    if (IS("streams")) describe_streams(command);
    else if (IS("input")) queue_input(command->data, command->size);
    else if (IS("input-end")) end_input();
    else if (IS("keys")) queue_keys(command->data, command->size);
    else if (IS("resize")) resize_terminal(command->first, command->second);
    else if (IS("output-limit")) limit_output(command->first, command->second);
    else if (IS("signal")) signal_agent(command->first, true);
    else if (IS("signal-alone")) signal_agent(command->first, false);
    else if (IS("runner-signalled")) on_signal_to_runner(command->first);
    else if (IS("continue")) continue_agent();
    else return false;
    return true;
}

static int add_sources(struct pollfd *sources) {
    if (has_terminal) follow_stops();
    if (is_passing) release_unused_destinations(), release_unused_input();
    sources[SIGNALS] = signal_source();
    output_sources(sources + OUTPUT);
    input_sources(sources + INPUT);
    mirror_sources(sources + MIRROR);
    sources[KEYS] = keys_source();
    return SOURCES;
}

static void on_sources(const struct pollfd *sources) {
    if (sources[SIGNALS].revents) hear_signals();
    on_input_sources(sources + INPUT);
    on_output_sources(sources + OUTPUT);
    on_mirror_sources(sources + MIRROR);
    if (sources[KEYS].revents) pump_keys();
    /* The last child has gone, and we are about to. */
    if (is_passing && notifications < 0) flush_output();
}

const struct part streams_part = {.add_rules = add_rules, .on_call = on_call, .obey = obey, .end_run = end_run,
                                  .add_sources = add_sources, .on_sources = on_sources};
