/* Tells the runner which thread or asyncio task of a Python agent sends on a connection or writes a file.
 *
 * Nothing is told of an agent that does all on its main thread, outside any task. */
#include <sys/syscall.h>

#include "files.h"
#include "python.h"

static struct known_thread *known(pid_t thread) { return &page->threads[thread % THREAD_SLOTS]; }

static pid_t read_thread;

static bool read_there(uint64_t address, void *buffer, size_t size) {
    return read_memory(read_thread, address, buffer, size) == (ssize_t)size;
}

static uint64_t context_of(pid_t thread) { return read_thread = thread, running_context(known(thread), read_there); }

void report_writer(pid_t thread, pid_t process) {
    if (thread == process && !known(thread)->context_at) return;
    known(thread)->wrote_at = real_now();
    struct release last = known(thread)->releases.last, before = known(thread)->releases.before;
    tell(NULL, 0, "writer %lld %d %llu %lld %d %llu %lld %d %llu", (long long)known(thread)->wrote_at, thread,
         (unsigned long long)context_of(thread), (long long)last.at, last.thread, (unsigned long long)last.context,
         (long long)before.at, before.thread, (unsigned long long)before.context);
}

static bool on_awaited_write(const struct seccomp_notif *call) {
    struct awaited_write write;
    if (!read_request(call, SYS_write, &write, sizeof write)) return false;
    tell(NULL, 0, "awaited %lld %d %llu %lld %lld", (long long)real_now(), call->pid,
         (unsigned long long)context_of(call->pid), (long long)write.since, (long long)write.thread);
    return answer_value(call->id, 0), true;
}

static bool on_call(const struct seccomp_notif *call) {
    struct source_report report;
    if (call->data.nr != SYS_write || (int)call->data.args[0] != REQUEST_DESCRIPTOR) return false;
    if (on_awaited_write(call)) return true;
    if (!is_sender_wanted(page, call->pid)) return false;
    if (!read_request(call, SYS_write, &report, sizeof report) || report.kind != SENDS) return false;
    struct sender now = {connection_of(call->pid, report.number), call->pid, context_of(call->pid)};
    if (!now.connection || !change_sender(page, now)) return false;
    tell(NULL, 0, "sender %lld %d %llu %u", (long long)real_now(), now.thread, (unsigned long long)now.context, now.connection);
    return false;
}

const struct part threads_part = {.on_call = on_call};
