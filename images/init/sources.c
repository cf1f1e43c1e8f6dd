/* Tells the runner which line of a Python agent is about to make a step. */
#include <ctype.h>
#include <sys/syscall.h>

#include "python.h"
#include "streams.h"

bool read_request(const struct seccomp_notif *call, int number, void *data, size_t size) {
    const __u64 *arguments = call->data.args;
    return call->data.nr == number && (int)arguments[0] == REQUEST_DESCRIPTOR && !is_passing &&
           arguments[2] == size && read_memory(call->pid, arguments[1], data, size) == (ssize_t)size;
}

int stream_of(pid_t thread, int descriptor) {
    ino_t inode = file_of(thread, descriptor);
    return !inode ? 0 : inode == file_of(agent_pid, 1) ? 1 : inode == file_of(agent_pid, 2) ? 2 : 0;
}

/* The answer is 0 if the descriptor leads to nothing that makes steps. */
static bool on_call(const struct seccomp_notif *call) {
    struct source_report report;
    char file[PATH_MAX];
    if (!read_request(call, SYS_write, &report, sizeof report) || !isupper(report.kind & 0xff)) return false;
    if (report.kind == PRINTS_TRACEBACK) {
        if (stream_of(call->pid, report.number))
            tell(file, 0, "source %c %u %d", report.kind, call->pid, is_program_running(call->pid, &report));
        return answer_value(call->id, 1), true;
    }
    unsigned subject = report.kind == SENDS     ? connection_of(call->pid, report.number)
                       : report.kind == PRINTS  ? (unsigned)stream_of(call->pid, report.number)
                       : report.kind == SPAWNED ? (unsigned)report.number
                                                : call->pid;
    if (subject) {
        int line = own_line(call->pid, &report, file);
        if (report.kind == PRINTS) drain_output(); /* earlier lines are not this one's */
        tell(file, line > 0 ? strlen(file) : 0, "source %c %u %d", report.kind, subject, line);
    }
    if (report.kind == EXECUTES_PROGRAM) forget_library_code();
    return answer_value(call->id, subject != 0), true;
}

static void add_rules(void) { watch_call_if(SYS_write, 0, EQUALS, REQUEST_DESCRIPTOR); }

const struct part sources_part = {.add_rules = add_rules, .on_call = on_call, .end_run = forget_library_code};
