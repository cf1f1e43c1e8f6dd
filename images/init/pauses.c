/* For a debugger: holds a call until the runner has seen it, and stops the agent's clock. */
#include <errno.h>
#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "files.h"
#include "python.h"
#include "streams.h"

#define MOST_HELD 256

/* The runner knows these numbers. */
enum { HOLDS_OUTPUT = 1, HOLDS_COMMANDS = 2 };

static struct held {
    unsigned id;
    struct seccomp_notif call;
    struct question question;
    bool is_question;
} held[MOST_HELD];
static unsigned last_id, held_count, holds;
static bool has_guest, is_releasing;
static char text[MAX_COMMAND];

bool is_paused(void) { return held_count || page->stopped_at; }

static bool hold(const struct seccomp_notif *call, const struct question *question, unsigned number, size_t size) {
    for (struct held *slot = held; slot < held + MOST_HELD; slot++) {
        if (slot->id) continue;
        *slot = (struct held){++last_id, *call, question ? *question : (struct question){0}, question != NULL};
        held_count++;
        drain_output();
        tell(text, size, "question %u %d %u", slot->id, process_id(call->pid), number);
        return true;
    }
    return false;
}

static void on_question(const struct seccomp_notif *call, const struct question *question) {
    int descriptor = question->descriptor;
    unsigned number = descriptor < 0 ? 0 : descriptor <= 2 ? (unsigned)stream_of(call->pid, descriptor)
                                                           : connection_of(call->pid, descriptor);
    size_t size = question->size;
    bool is_read = size <= sizeof text && read_memory(call->pid, question->text, text, size) == (ssize_t)size;
    if (is_read && descriptor == NEEDS_NO_ANSWER) tell(text, size, "question 0 0 0"), answer_value(call->id, 0);
    else if (!is_read || !hold(call, question, number, size)) answer_syscall(call->id, EINVAL);
}

static bool hold_command(const struct seccomp_notif *call) {
    struct target target = {call->pid, AT_FDCWD, ""};
    char path[FULL_PATH_SIZE];
    size_t size = sizeof "command";
    if (!has_agent_started || is_detour(call->pid) ||
        !read_string(call->pid, call->data.args[0], target.name, sizeof target.name))
        return false;
    path_from_here(&target, path);
    strcpy(text, "command");
    return !access(path, X_OK) && read_strings(call->pid, call->data.args[1], text, &size) >= 0 &&
           hold(call, NULL, 0, size - 1);
}

static bool on_call(const struct seccomp_notif *call) {
    struct question question;
    int number = call->data.nr, stream;
    if (has_guest && call->data.args[3] == ASK_RUNNER && read_request(call, SYS_sendto, &question, sizeof question))
        return on_question(call, &question), true;
    if (is_releasing) return false;
    if (holds & HOLDS_COMMANDS && number == SYS_execve) return hold_command(call);
    if (holds & HOLDS_OUTPUT && (number == SYS_write || number == SYS_writev) &&
        (stream = stream_of(call->pid, call->data.args[0])))
        return hold(call, NULL, stream, stpcpy(text, "output") - text);
    return false;
}

static void release(struct held *slot, const char *answer, size_t size) {
    slot->id = 0, held_count--;
    if (!slot->is_question) is_releasing = true, dispatch_call(&slot->call), is_releasing = false;
    else if (size > slot->question.room || (size && !write_memory(slot->call.pid, slot->question.answer, answer, size)))
        answer_syscall(slot->call.id, EINVAL);
    else answer_value(slot->call.id, size);
}

/* A reader takes `stopped_at` if it is set and `skipped` if not, so it never sees half of a change. */
static void set_clock_stopped(bool is_stopped) {
    if (is_stopped == (page->stopped_at != 0)) return;
    if (!is_stopped) __atomic_store_n(&page->skipped, page->stopped_at - real_now(), __ATOMIC_SEQ_CST);
    __atomic_store_n(&page->stopped_at, is_stopped ? real_now() + page->skipped : 0, __ATOMIC_SEQ_CST);
}

static bool obey(const struct command *command) {
    if (IS("guest")) has_guest = !is_watching;
    else if (IS("hold")) holds = is_watching ? 0 : command->first;
    else if (IS("stop-clock") && agent_pid) set_clock_stopped(command->first);
    else if (!IS("answer")) return false;
    else
        for (struct held *slot = held; slot < held + MOST_HELD; slot++)
            if (slot->id && slot->id == command->first) release(slot, command->data, command->size);
    return true;
}

static void begin_run(void) { page->has_guest = has_guest; }

static void end_run(void) {
    if (held_count) memset(held, 0, sizeof held);
    has_guest = false, holds = held_count = 0;
}

const struct part pauses_part = {.on_call = on_call, .obey = obey, .begin_run = begin_run, .end_run = end_run};
