/* The init's part in the agent's connections, datagrams and lookups. */
#include <errno.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "files.h"
#include "network.h"

static struct set recorded;

bool was_recorded(const struct destination *to) { return set_has(&recorded, hash_destination(to)); }

bool is_in_lookup(pid_t thread) { return is_watching && page->tasks[thread % THREAD_SLOTS] == IN_LOOKUP; }

bool has_variable(pid_t thread, const char *name, const char *value) {
    static char variables[1 << 18];
    ssize_t size = read_file(variables, sizeof variables, "/proc/%d/environ", thread), length = strlen(name);
    for (const char *entry = variables; entry < variables + size; entry += strlen(entry) + 1)
        if (!strncmp(entry, name, length) && entry[length] == '=') return !strcmp(entry + length + 1, value);
    return false;
}

static void add_rules(void) {
    watch_call(SYS_connect), watch_call(SYS_sendmmsg);
    watch_call_if(SYS_sendto, 5, HAS_BITS, 0xffffffff);
    /* Datagram libraries pass no flags. The agent's process hands us its filter with one set. */
    watch_call_if(SYS_sendmsg, 2, EQUALS, 0);
    if (is_watching) watch_call(SYS_listen);
}

static void on_request(const struct seccomp_notif *call) {
    char text[LONGEST_LOOKUP];
    int kind = call->data.args[3], channel;
    size_t size = call->data.args[2];
    if (kind == ASK_FOR_STAND_INS || kind == ASK_FOR_STAND_INS_AND_PUBLIC) {
        if (is_watching) tell(NULL, 0, "stood-in %d %d", process_id(call->pid), call->pid);
        if ((channel = open_stand_in_channel(kind != ASK_FOR_STAND_INS)) < 0) answer_syscall(call->id, errno);
        else answer_with_file(call->id, channel, true), close(channel);
        return;
    }
    if (kind == REPORT_LOOKUP && is_watching && size <= sizeof text && shares_our(call->pid, "net") &&
        read_memory(call->pid, call->data.args[1], text, size) == (ssize_t)size) {
        char program[PROGRAM_SIZE];
        tell(text, size, "looked-up %d %d", process_of(call->pid, program), call->pid);
    }
    answer_value(call->id, is_watching);
}

static bool on_call(const struct seccomp_notif *call) {
    int number = call->data.nr;
    if (is_passing) return answer_own_resolver_or_tls(call);
    if (number == SYS_connect) on_connect(call);
    else if (number == SYS_sendto && (int)call->data.args[0] == REQUEST_DESCRIPTOR) on_request(call);
    else if (number == SYS_write || number == SYS_writev) return on_send(call); /* as after a shell's `>/dev/udp/…` */
    else if (number == SYS_sendto || number == SYS_sendmsg || number == SYS_sendmmsg) return on_send(call);
    else if (number == SYS_listen) note_listener(call), let_through(call->id);
    else return answer_own_resolver_or_tls(call);
    return true;
}

static bool obey(const struct command *command) {
    long long first = command->first, second = command->second;
    if (IS("resolved")) set_address(first, command->data), decide_name(first, second);
    else if (IS("connected")) decide_connect(first, second);
    else if (IS("divert")) divert_connect(first, second);
    else if (IS("dial")) dial_for_proxy(first, second);
    else if (IS("listening")) tell_listening();
    else if (IS("reserve")) reserve_port(first);
    else if (IS("stall")) stall_connect(first);
    else if (IS("recorded")) set_add(&recorded, hash_text(first, command->data));
    else return false;
    return true;
}

static void end_run(void) {
    forget_connects(), forget_names(), forget_datagrams(), release_local_sockets();
    set_clear(&recorded);
}

static int add_sources(struct pollfd *sources) {
    sources[0] = (struct pollfd){dns_socket, POLLIN, 0};
    sources[1] = (struct pollfd){unsorted_sockets, POLLIN, 0};
    return 2;
}

static void on_sources(const struct pollfd *sources) {
    if (sources[0].revents) handle_query();
    if (sources[1].revents) sort_local_sockets();
    if (is_passing) end_run(); /* with the runner gone, no call may wait for it */
}

/* Names are forgotten at the start too, since a query can arrive after its run has ended. */
const struct part network_part = {add_rules, on_call, obey, forget_names, end_run, add_sources, on_sources};
