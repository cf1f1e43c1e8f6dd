/* Carries the agent's standard streams, and signals from outside. */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "init.h"

static int agent_input = -1, agent_output[2] = {-1, -1};
static char *input;
static size_t input_size, input_sent;
static bool input_ended;

void open_streams(int streams[3]) {
    int in[2], out[2], err[2];
    if (pipe2(in, O_CLOEXEC) || pipe2(out, O_CLOEXEC) || pipe2(err, O_CLOEXEC)) die("making pipes");
    streams[0] = in[0], streams[1] = out[1], streams[2] = err[1];
    agent_input = in[1], agent_output[0] = out[0], agent_output[1] = err[0];
    fcntl(in[1], F_SETFL, O_NONBLOCK);
    fcntl(out[0], F_SETFL, O_NONBLOCK);
    fcntl(err[0], F_SETFL, O_NONBLOCK);
    input_size = input_sent = 0, input_ended = false;
}

void enter_streams(const int streams[3]) {
    setsid();
    for (int index = 0; index < 3; index++) dup2(streams[index], index);
}

static bool input_waiting(void) { return input_sent < input_size; }

static void close_input(void) {
    if (agent_input >= 0) close(agent_input);
    agent_input = -1;
    input_size = input_sent = 0;
}

static void queue_input(const char *data, size_t size) {
    if (agent_input < 0 || !size) return;
    input = realloc(input, input_size + size);
    if (!input) die("holding standard input");
    memcpy(input + input_size, data, size);
    input_size += size;
}

static void end_input(void) {
    input_ended = true;
    if (!input_waiting()) close_input();
}

static void pump_input(void) {
    ssize_t sent = write(agent_input, input + input_sent, input_size - input_sent);
    if (sent < 0 && errno != EAGAIN) close_input();
    if (sent < 0) return;
    input_sent += sent;
    if (input_waiting()) return;
    input_size = input_sent = 0;
    tell(NULL, 0, "input-taken");
    if (input_ended) close_input();
}

static bool pump_output(int index) {
    static char buffer[65536];
    if (agent_output[index] < 0) return false;
    ssize_t got = read(agent_output[index], buffer, sizeof buffer);
    if (got > 0) tell(buffer, got, "output %d", index + 1);
    if (got == 0) close(agent_output[index]), agent_output[index] = -1;
    return got > 0;
}

static void end_run(void) {
    for (int index = 0; index < 2; index++) {
        while (pump_output(index)) {}
        close(agent_output[index]);
        agent_output[index] = -1;
    }
    close_input();
}

static bool obey(const struct command *command) {
    if (IS("input")) queue_input(command->data, command->size);
    else if (IS("input-end")) end_input();
    else if (IS("signal") && agent_pid) kill(-agent_pid, command->first);
    else return false;
    return true;
}

static int add_sources(struct pollfd *sources) {
    sources[0] = (struct pollfd){agent_output[0], POLLIN, 0};
    sources[1] = (struct pollfd){agent_output[1], POLLIN, 0};
    sources[2] = (struct pollfd){input_waiting() ? agent_input : -1, POLLOUT, 0};
    return 3;
}

static void on_sources(const struct pollfd *sources) {
    if (sources[0].revents) pump_output(0);
    if (sources[1].revents) pump_output(1);
    if (sources[2].revents) pump_input();
}

const struct part streams_part = {
    .obey = obey, .end_run = end_run, .add_sources = add_sources, .on_sources = on_sources};
