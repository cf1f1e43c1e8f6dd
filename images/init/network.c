/* The init's part in the agent's connections, datagrams and lookups. */
#include <sys/syscall.h>

#include "init.h"

static void add_rules(void) {
    watch_call(SYS_connect);
    if (!is_watching) watch_call_if(SYS_sendto, 5, HAS_BITS, 0xffffffff);
}

static bool on_call(const struct seccomp_notif *call) {
    if (is_passing) return false;
    if (call->data.nr == SYS_connect) on_connect(call);
    else if (call->data.nr == SYS_sendto) on_datagram(call);
    else return false;
    return true;
}

static bool obey(const struct command *command) {
    long long first = command->first, second = command->second;
    if (IS("resolved")) decide_name(first, second);
    else if (IS("connected")) decide_connect(first, second);
    else if (IS("divert")) divert_connect(first, second);
    else if (IS("dial")) dial_for_gateway(first, second);
    else if (IS("listening")) tell_listening();
    else if (IS("reserve")) reserve_port(first);
    else if (IS("stall")) stall_connect(first);
    else return false;
    return true;
}

static void end_run(void) { forget_connects(), forget_names(); }

static int add_sources(struct pollfd *sources) {
    sources[0] = (struct pollfd){dns_socket, POLLIN, 0};
    return 1;
}

static void on_sources(const struct pollfd *sources) {
    if (sources[0].revents) handle_query();
}

/* Names are forgotten at the start too, since a query can arrive after its run has ended. */
const struct part network_part = {add_rules, on_call, obey, forget_names, end_run, add_sources, on_sources};
