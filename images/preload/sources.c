/* Has the init note the line of a Python agent that makes each step. It never calls into the
 * interpreter, and in any other program these functions only pass the call on. */
#include <fcntl.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "python.h"

#define DESCRIPTOR_SLOTS 4096
#define TRACEBACK "Traceback (most recent call last)"
#define MCP_KEY "\"jsonrpc\""
#define MCP_KEY_REACH 256
#define SHORTEST_MCP 24
/* Lines that follow each other so closely belong to one step, whose source is that of the first. */
#define LEAST_PRINT_INTERVAL (20 * MILLISECOND)

int python_version;
static bool is_connection[DESCRIPTOR_SLOTS];
static int64_t next_print;

static __typeof__(&write) real_write(void) { return REAL(write); }

void prepare_sources(void) {
    /* Looking it up takes a lock, and its first caller may be a signal handler or a child of fork(). */
    real_write();
    if (PyCode_Type && PyGILState_GetThisThreadState && Py_GetVersion && is_in_a_run() && Py_GetVersion()[0] == '3')
        python_version = atoi(Py_GetVersion() + 2);
    if (python_version) prepare_own_memory();
}

static bool report_with(enum source_kind kind, int number, const void *data, size_t size) {
    void *state = python_version && !aside ? PyGILState_GetThisThreadState() : NULL;
    if (!state) return true;
    int64_t now = kind == PRINTS ? real_time(CLOCK_MONOTONIC) + shared()->skipped : 0;
    if (kind == PRINTS && now < next_print) return true;
    if (kind != PRINTS_TRACEBACK) next_print = kind == PRINTS ? now + LEAST_PRINT_INTERVAL : 0;
    struct source_report report = {(uintptr_t)state, (uintptr_t)PyCode_Type, (uintptr_t)data, size, python_version, kind, number};
    int saved = errno;
    long answer;
    do answer = raw_syscall(SYS_write, REQUEST_DESCRIPTOR, (long)&report, sizeof report, 0, 0, 0);
    while (answer < 0 && errno == EINTR);
    errno = saved;
    return answer > 0;
}

bool report_source(enum source_kind kind, int number) { return report_with(kind, number, NULL, 0); }

void note_connection(int descriptor) { is_connection[descriptor % DESCRIPTOR_SLOTS] = python_version; }

static void before_sending(int descriptor) {
    bool *slot = &is_connection[(unsigned)descriptor % DESCRIPTOR_SLOTS];
    if (*slot && aside) note_debuggers_request(descriptor);
    if (*slot && log_send(descriptor)) next_print = 0;
    /* The number may have gone to a file since. */
    else if (*slot && !report_source(SENDS, descriptor) && descriptor < DESCRIPTOR_SLOTS) *slot = false;
}

static ssize_t after_sending(int descriptor, ssize_t sent) {
    /* Signal handlers wake an event loop with one byte, and libuv does with eight. */
    if (sent > 8 || (sent > 0 && is_connection[descriptor % DESCRIPTOR_SLOTS])) offer_stop(SENDS, descriptor);
    return sent;
}

/* Writers put that key among a message's first or last. A short write may be a library's test of a bad address. */
static bool looks_like_mcp(const char *data, size_t size) {
    size_t end = size < MCP_KEY_REACH ? size : MCP_KEY_REACH;
    return size >= SHORTEST_MCP && data && data[0] == '{' &&
           (memmem(data, end, MCP_KEY, strlen(MCP_KEY)) || memmem(data + size - end, end, MCP_KEY, strlen(MCP_KEY)));
}

EXPORT ssize_t write(int descriptor, const void *data, size_t size) {
    if (takes_datagrams(descriptor)) return send_datagram(descriptor, data, size, 0);
    if (!python_version) return real_write()(descriptor, data, size);
    if (descriptor == 1 || descriptor == 2) {
        if (descriptor == 2 && memmem(data, size, TRACEBACK, strlen(TRACEBACK))) report_source(PRINTS_TRACEBACK, 2);
        if (size) offer_stop(PRINTS, descriptor), report_source(PRINTS, descriptor);
        return real_write()(descriptor, data, size);
    }
    before_sending(descriptor);
    if (!is_connection[(unsigned)descriptor % DESCRIPTOR_SLOTS] && looks_like_mcp(data, size))
        report_with(WRITES_MCP, descriptor, data, size);
    return after_sending(descriptor, real_write()(descriptor, data, size));
}

EXPORT ssize_t send(int descriptor, const void *data, size_t size, int flags) {
    if (takes_datagrams(descriptor)) return send_datagram(descriptor, data, size, flags);
    before_sending(descriptor);
    return after_sending(descriptor, REAL(send)(descriptor, data, size, flags));
}

EXPORT ssize_t sendmsg(int descriptor, const struct msghdr *message, int flags) {
    if (takes_datagrams(descriptor) && message) return send_message(descriptor, message, flags);
    before_sending(descriptor);
    return after_sending(descriptor, REAL(sendmsg)(descriptor, message, flags));
}

EXPORT int open64(const char *path, int flags, ...) {
    va_list arguments;
    va_start(arguments, flags);
    mode_t mode = __OPEN_NEEDS_MODE(flags) ? va_arg(arguments, mode_t) : 0;
    va_end(arguments);
    bool is_reported = flags & O_CREAT && python_version && path && strncmp(path, "/dev/", 5) && strncmp(path, "/proc/", 6);
    if (python_version && path && strstr(path, "/grpc/")) has_grpc = true;
    if (is_reported) report_source(OPENS, 0);
    int descriptor = REAL(open64)(path, flags, mode);
    /* Or the line would go to whatever this thread changes next. */
    if (is_reported && descriptor < 0) report_source(FAILED_TO_OPEN, 0);
    return descriptor;
}

EXPORT int posix_spawn(pid_t *child, const char *path, const posix_spawn_file_actions_t *actions,
                       const posix_spawnattr_t *attributes, char *const arguments[], char *const variables[]) {
    int error = REAL(posix_spawn)(child, path, actions, attributes, arguments, variables);
    if (!error && child) report_source(SPAWNED, *child);
    return error;
}

EXPORT int system(const char *line) {
    report_source(RUNS_SHELL, 0);
    return REAL(system)(line);
}
