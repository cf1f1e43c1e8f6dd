/* The agent's standard input, where that is not a terminal.
 *
 * In a sandbox it is what the runner sends. In a recording it is the caller's, of which we take
 * only what the agent has read: the rest belongs to whoever reads next, as in a shell's loop. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "streams.h"

#define CHUNK 65536

static enum { NOTHING, FROM_RUNNER, CALLERS_PIPE, CALLERS_SOCKET, CALLERS_FILE } origin;
static int to_agent = -1;
static char buffer[CHUNK];

static char *queued;
static size_t queued_size, queued_sent;
static bool has_ended;

/* A copy of this many of the caller's bytes is in the agent's pipe, or has been read from it. */
static int offered;
static int64_t offered_at;
static size_t unreported;
static int64_t unreported_since;
static off_t file_offset;

int open_input(enum stream_kind kind) {
    struct stat status = {0};
    int ends[2];
    origin = NOTHING;
    if (kind == TERMINAL_STREAM) return fcntl(terminal_slave, F_DUPFD_CLOEXEC, 3);
    if (kind == NULL_STREAM && !is_watching) return open("/dev/null", O_RDONLY | O_CLOEXEC);
    if (is_watching) fstat(0, &status);
    if (is_watching && !S_ISFIFO(status.st_mode) && !S_ISSOCK(status.st_mode)) {
        if (S_ISREG(status.st_mode)) origin = CALLERS_FILE;
        file_offset = lseek(0, 0, SEEK_CUR), offered_at = real_now();
        return fcntl(0, F_DUPFD_CLOEXEC, 3);
    }
    if (pipe2(ends, O_CLOEXEC)) die("making a pipe");
    origin = !is_watching ? FROM_RUNNER : S_ISFIFO(status.st_mode) ? CALLERS_PIPE : CALLERS_SOCKET;
    /* A pipe of one page polls as writable exactly when it is empty. */
    if (is_watching) fcntl(ends[1], F_SETPIPE_SZ, 1), fcntl(ends[0], F_SETFL, fcntl(0, F_GETFL) & O_NONBLOCK);
    fcntl(ends[1], F_SETFL, O_NONBLOCK);
    to_agent = ends[1];
    queued_size = queued_sent = offered = 0, has_ended = false;
    return ends[0];
}

static void close_pipe(void) {
    if (to_agent >= 0) close(to_agent);
    to_agent = -1, origin = NOTHING;
    queued_size = queued_sent = 0;
}

void queue_input(const char *data, size_t size) {
    if (origin != FROM_RUNNER || !size) return;
    queued = realloc(queued, queued_size + size);
    if (!queued) die("holding standard input");
    memcpy(queued + queued_size, data, size);
    queued_size += size;
}

void end_input(void) {
    has_ended = true;
    if (origin == FROM_RUNNER && queued_sent == queued_size) close_pipe();
}

static void send_queued(void) {
    ssize_t sent = write(to_agent, queued + queued_sent, queued_size - queued_sent);
    if (sent < 0 && errno != EAGAIN) close_pipe();
    if (sent < 0) return;
    queued_sent += sent;
    if (queued_sent < queued_size) return;
    queued_size = queued_sent = 0;
    tell(NULL, 0, "input-taken");
    if (has_ended) close_pipe();
}

/* With how long ago the agent could first have read it, which is when a replay gives it. */
static void report(void) {
    if (unreported && !is_passing)
        tell(buffer, unreported, "input-read %lld", (long long)(real_now() - unreported_since));
    unreported = 0;
}

static bool callers_is_ready(void) { return poll(&(struct pollfd){0, POLLIN, 0}, 1, 0) > 0; }

static void take_what_was_read(void) {
    int left = offered;
    if (offered) ioctl(to_agent, FIONREAD, &left);
    while (offered > left) {
        if (unreported == sizeof buffer) report();
        size_t size = offered - left, room = sizeof buffer - unreported;
        ssize_t got = callers_is_ready() ? read(0, buffer + unreported, size < room ? size : room) : 0;
        if (!unreported) unreported_since = offered_at;
        if (got > 0) unreported += got, offered -= got;
        else offered = left; /* another reader was quicker */
    }
}

static void offer(void) {
    char copy[PIPE_BUF];
    ssize_t size = origin == CALLERS_PIPE ? tee(0, to_agent, CHUNK, SPLICE_F_NONBLOCK)
                                          : recv(0, copy, sizeof copy, MSG_PEEK | MSG_DONTWAIT);
    if (size > 0 && origin == CALLERS_SOCKET) size = write(to_agent, copy, size);
    if (size > 0) offered = size, offered_at = real_now();
    if (size > 0 || (size < 0 && errno == EAGAIN)) return;
    report();
    if (!is_passing) tell(NULL, 0, "input-closed");
    close_pipe();
}

static void report_file_up_to(off_t end) {
    for (ssize_t got = 1; got > 0 && file_offset < end; file_offset += unreported, report()) {
        got = pread(0, buffer, end - file_offset < CHUNK ? end - file_offset : CHUNK, file_offset);
        unreported = got > 0 ? got : 0, unreported_since = offered_at;
    }
}

/* A program that opens /dev/stdin reads the file at an offset of its own, which we cannot see. */
static bool opens_stdin(const struct seccomp_notif *call) {
    char path[24] = "";
    if (call->data.nr == SYS_openat) read_memory(call->pid, call->data.args[1], path, sizeof path - 1);
    return !strcmp(path, "/dev/stdin") || !strcmp(path, "/dev/fd/0") || !strcmp(path, "/proc/self/fd/0");
}

void note_input_taken(const struct seccomp_notif *call) {
    if (origin == CALLERS_FILE) report_file_up_to(call && opens_stdin(call) ? INT64_MAX : lseek(0, 0, SEEK_CUR));
    if (origin == CALLERS_PIPE || origin == CALLERS_SOCKET) take_what_was_read(), report();
}

void input_sources(struct pollfd sources[2]) {
    bool is_callers = origin == CALLERS_PIPE || origin == CALLERS_SOCKET;
    bool has_data = offered || queued_size;
    sources[0] = (struct pollfd){has_data || is_callers ? to_agent : -1, has_data ? POLLOUT : 0, 0};
    sources[1] = (struct pollfd){is_callers && !offered ? 0 : -1, POLLIN, 0};
}

void on_input_sources(const struct pollfd sources[2]) {
    if (to_agent < 0 || !(sources[0].revents | sources[1].revents)) return;
    if (origin == FROM_RUNNER) {
        send_queued();
        return;
    }
    take_what_was_read();
    if (sources[0].revents & POLLERR) report(), close_pipe(), offered = 0;
    else if (!offered) offer();
    /* While it streams, pages are reported together. */
    if (offered < PIPE_BUF) report();
}

/* A child that outlives the agent goes on reading the caller's input. */
void close_input(void) {
    note_input_taken(NULL);
    if (origin == CALLERS_FILE) tell(NULL, 0, "input-closed %lld", (long long)(real_now() - offered_at));
    if (origin == CALLERS_FILE || origin == FROM_RUNNER) close_pipe();
}

/* Whoever writes to the caller's pipe learns that nobody reads it only once we have let go. */
void release_unused_input(void) {
    static bool is_released;
    if (is_released || to_agent >= 0) return;
    int nothing = open("/dev/null", O_RDONLY | O_CLOEXEC);
    dup2(nothing, 0), close(nothing);
    is_released = true;
}
