/* Sees each connection that the agent accepts. In a recording, one from outside the run is put
 * through a relay. In a replay, one that we dialled gets its recorded addresses.
 *
 * The kernel carries out accept() itself, so its waiting, signals and errors are the real ones. The
 * preload library then sends us the new socket. For a program without that library, we accept. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "inbound.h"

static struct handover {
    pid_t thread;
    int channel;
    struct handover *next;
} *handovers;

static void add_rules(void) {
    watch_call(SYS_getsockname), watch_call(SYS_getpeername);
    if (is_watching) watch_call(SYS_accept), watch_call(SYS_accept4);
}

static bool is_wanted(pid_t thread) {
    return (is_watching ? !is_passing : has_dialled()) && shares_our(thread, "net");
}

static void report_unread(pid_t thread, const char *why, const char *host, unsigned port) {
    char program[PROGRAM_SIZE] = "", data[PROGRAM_SIZE + 2 * NAME_SIZE];
    pid_t process = thread ? process_of(thread, program) : 0;
    int size = snprintf(data, sizeof data, "%s%c%s", program, 0, host);
    tell(data, size, "caller-unread %d %s %u", process, why, port);
}

/* Returns the socket that the agent is to have: the same, or another in place of one that is taken over. */
static int sort_accepted(pid_t thread, int accepted) {
    union address own = {0};
    struct destination at;
    getsockname(accepted, &own.any, &(socklen_t){sizeof own.local});
    if (is_own_client(accepted)) return accepted;
    if (own.any.sa_family == AF_UNIX) {
        /* A relay would hide who the caller is, which such a server may ask the kernel. */
        report_unread(thread, "unix", describe_local(thread, &own, &at) ? at.host : UNIX_PREFIX, 0);
        return accepted;
    }
    int end = describe(&own, &at) ? start_relay(thread, accepted) : -1;
    if (end < 0) report_unread(thread, "unseen", "", ntohs(own.v4.sin_port));
    return end < 0 ? accepted : end;
}

static void begin_handover(const struct seccomp_notif *call) {
    int pair[2];
    struct handover *handover = is_wanted(call->pid) ? malloc(sizeof *handover) : NULL;
    if (!handover || socketpair(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, pair))
        return free(handover), answer_syscall(call->id, ENOTSUP);
    *handover = (struct handover){call->pid, pair[0], handovers};
    handovers = handover;
    answer_with_file(call->id, pair[1], true), close(pair[1]);
}

/* Returns the socket that the thread has sent, or -1. */
static int end_handover(pid_t thread) {
    for (struct handover **link = &handovers, *found; (found = *link); link = &found->next) {
        if (found->thread != thread) continue;
        int accepted = -1;
        receive_descriptors(found->channel, &accepted, 1, &(char){0}, 1);
        *link = found->next;
        close(found->channel), free(found);
        return accepted;
    }
    return -1;
}

static void on_accepted(const struct seccomp_notif *call) {
    int accepted = end_handover(call->pid), end = accepted;
    bool is_renamed = accepted >= 0 && !is_watching && recognise_dial(accepted);
    if (is_watching && is_wanted(call->pid)) {
        if (accepted < 0) report_unread(call->pid, "unseen", "", 0);
        else end = sort_accepted(call->pid, accepted);
    }
    if (end != accepted) {
        struct seccomp_notif about_socket = *call;
        about_socket.data.args[0] = call->data.args[2];
        return swap_socket(&about_socket, end);
    }
    if (accepted >= 0) close(accepted);
    answer_value(call->id, is_renamed);
}

/* Waiting here would keep signals from the thread, so only a call that does not block is taken. */
static bool accept_for_agent(const struct seccomp_notif *call) {
    int flags = call->data.nr == SYS_accept4 ? call->data.args[3] : 0;
    if (!(flags_of(call) & O_NONBLOCK) || flags & ~(SOCK_CLOEXEC | SOCK_NONBLOCK)) return false;
    int process = syscall(SYS_pidfd_open, process_id(call->pid), 0);
    int listener = syscall(SYS_pidfd_getfd, process, (int)call->data.args[0], 0);
    if (process >= 0) close(process);
    if (listener < 0) return false;
    union address peer;
    socklen_t size = sizeof peer.local;
    int accepted = accept4(listener, &peer.any, &size, flags | SOCK_CLOEXEC), error = errno;
    close(listener);
    if (accepted < 0) return answer_syscall(call->id, error), true;
    int end = sort_accepted(call->pid, accepted);
    fcntl(end, F_SETFL, flags & SOCK_NONBLOCK);
    if (call->data.args[1]) give_address(call, &peer, size);
    answer_with_file(call->id, end, flags & SOCK_CLOEXEC), close(end);
    return true;
}

static void on_accept(const struct seccomp_notif *call) {
    if (is_wanted(call->pid) && page->tasks[call->pid % THREAD_SLOTS] != IN_ACCEPT) {
        if (accept_for_agent(call)) return;
        note_unseen_accept(call);
    }
    let_through(call->id);
}

static bool on_request(const struct seccomp_notif *call) {
    unsigned value = call->data.args[2];
    switch (call->data.args[3]) {
    case ASK_FOR_HANDOVER: return begin_handover(call), true;
    case REPORT_ACCEPTED: return on_accepted(call), true;
    case ASK_FOR_PORT: return answer_value(call->id, next_port(value)), true;
    case REPORT_PORT: return report_port(value >> 16, value & 0xffff), answer_value(call->id, 0), true;
    default: return false;
    }
}

static bool on_call(const struct seccomp_notif *call) {
    switch (call->data.nr) {
    case SYS_getsockname: case SYS_getpeername: return answer_address(call);
    case SYS_accept: case SYS_accept4: return on_accept(call), true;
    case SYS_sendto: return (int)call->data.args[0] == REQUEST_DESCRIPTOR && on_request(call);
    default: return false;
    }
}

static bool obey(const struct command *command) {
    if (is_watching) return false;
    if (IS("call")) dial_as_caller(command->first, command->second, command->data);
    else if (IS("keep-port")) keep_port(command->first, command->second);
    else return false;
    return true;
}

static void end_run(void) {
    if (is_watching) {
        drain_relays();
        for (unsigned port = 1; port < 65536; port++)
            if (had_unseen_callers(port)) report_unread(0, "unseen", "", port);
        return;
    }
    for (int left; handovers;)
        if ((left = end_handover(handovers->thread)) >= 0) close(left);
    forget_dials(), forget_addresses(), forget_ports();
}

static int add_sources(struct pollfd *sources) {
    sources[0] = (struct pollfd){relay_events, POLLIN, 0};
    return 1;
}

static void on_sources(const struct pollfd *sources) {
    if (sources[0].revents) tend_relays();
}

const struct part inbound_part = {add_rules, on_call, obey, NULL, end_run, add_sources, on_sources};
