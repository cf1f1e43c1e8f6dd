/* Tells the runner which line of a Python agent is about to make a step. */
#include <ctype.h>
#include <sys/syscall.h>
#include <unistd.h>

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

static void forget_programs(void) { forget_library_code(), forget_tasks(); }

/* The answer is 0 if the descriptor leads to nothing that makes steps. */
static bool on_call(const struct seccomp_notif *call) {
    struct source_report report;
    char file[PATH_MAX];
    if (!read_request(call, SYS_write, &report, sizeof report) || !isupper(report.kind & 0xff)) return false;
    if (report.kind == PRINTS_TRACEBACK) {
        if (stream_of(call->pid, report.number))
            tell(file, 0, "source %c %u %d", report.kind, call->pid, is_program_running(callers_frame(call->pid, &report)));
        return answer_value(call->id, 1), true;
    }
    if (report.kind == WRITES_MCP) return report_mcp_message(call->pid, &report), answer_value(call->id, 1), true;
    if (report.kind == CALLS_GRPC) return report_grpc_call(call->pid, &report), answer_value(call->id, 1), true;
    unsigned subject = report.kind == SENDS     ? connection_of(call->pid, report.number)
                       : report.kind == PRINTS  ? (unsigned)stream_of(call->pid, report.number)
                       : report.kind == SPAWNED ? (unsigned)report.number
                                                : call->pid;
    if (subject) {
        int line = line_from(callers_frame(call->pid, &report), file);
        if (report.kind == PRINTS) drain_output(); /* earlier lines are not this one's */
        tell(file, line > 0 ? strlen(file) : 0, "source %c %u %d", report.kind, subject, line);
    }
    if (report.kind == EXECUTES_PROGRAM) forget_programs();
    return answer_value(call->id, subject != 0), true;
}

static void add_rules(void) { watch_call_if(SYS_write, 0, EQUALS, REQUEST_DESCRIPTOR); }

/* Only on the host can the runner map the page. */
static void begin_run(void) {
    if (is_watching) tell(NULL, 0, "send-log %d %d %zu", getpid(), page_file, offsetof(struct shared_page, sends));
}

const struct part sources_part = {.add_rules = add_rules, .on_call = on_call, .begin_run = begin_run, .end_run = forget_programs};
