/* Notes where datagrams go. A recording sends them, and a replay only seems to. */
#include <errno.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "files.h"
#include "network.h"

#define DNS_PORT 53
#define MAX_PIECES 1024

static struct set considered;
/* Nobody reads it. It only gives a replayed socket something to be connected to. */
static int sink = -1;

static bool receives_datagrams(unsigned port) {
    int no = 0, probe = socket(AF_INET6, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    union address any = {.v6 = {.sin6_family = AF_INET6, .sin6_port = htons(port)}};
    if (probe >= 0) {
        setsockopt(probe, IPPROTO_IPV6, IPV6_V6ONLY, &no, sizeof no);
    } else { /* a kernel without IPv6 */
        probe = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
        any.v4.sin_family = AF_INET;
    }
    bool is_taken = bind(probe, &any.any, sizeof any.v6) < 0 && errno == EADDRINUSE;
    close(probe);
    return port == DNS_PORT || is_taken;
}

static void note_sent(pid_t thread, const struct destination *to) {
    if (to->port != DNS_PORT && !is_in_lookup(thread) && set_add(&considered, hash_destination(to)) &&
        !is_own_datagram_port(to))
        report_passed(thread, "udp", to);
}

/* Returns false if the call names no address. */
static bool read_target(const struct seccomp_notif *call, union address *address, struct msghdr *message) {
    if (call->data.nr == SYS_sendto) return read_address(call, 4, address);
    if (read_memory(call->pid, call->data.args[1], message, sizeof *message) != sizeof *message) return false;
    return message->msg_name && read_address_at(call->pid, (uint64_t)message->msg_name, message->msg_namelen, address);
}

static void answer_as_sent(const struct seccomp_notif *call, const struct msghdr *message) {
    static struct iovec pieces[MAX_PIECES];
    if (call->data.nr == SYS_sendto) return answer_value(call->id, call->data.args[2]);
    size_t count = message->msg_iovlen < MAX_PIECES ? message->msg_iovlen : MAX_PIECES;
    unsigned size = 0;
    read_memory(call->pid, (uint64_t)message->msg_iov, pieces, count * sizeof *pieces);
    while (count--) size += pieces[count].iov_len;
    if (call->data.nr == SYS_sendmsg) return answer_value(call->id, size);
    /* Its caller offers the other messages again. */
    write_memory(call->pid, call->data.args[1] + offsetof(struct mmsghdr, msg_len), &size, sizeof size);
    answer_value(call->id, 1);
}

void on_send(const struct seccomp_notif *call) {
    union address address;
    struct msghdr message = {0};
    struct destination to;
    if (!read_target(call, &address, &message)) return let_through(call->id);
    if (!is_watching && block_host_socket(call, &address)) return;
    if (!describe(&address, &to) || !shares_our(call->pid, "net")) return let_through(call->id);
    if (is_watching) {
        note_sent(call->pid, &to);
    } else if (was_recorded(&to)) {
        report_passed(call->pid, "udp", &to);
        return answer_as_sent(call, &message);
    } else if (!(to.loopback && receives_datagrams(to.port))) {
        report_blocked(call->pid, "udp", to.host, to.port);
    }
    let_through(call->id);
}

/* Resolvers connect to these ports, and send nothing, to learn which addresses have a route. */
static bool is_probe(unsigned port) { return port == 0 || port == 9 || port == 65535; }

static bool has_route(const struct seccomp_notif *call) {
    union address address;
    read_address(call, 1, &address);
    int yes = 1, probe = socket(address.any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    setsockopt(probe, SOL_SOCKET, SO_BROADCAST, &yes, sizeof yes);
    bool is_connected = !connect(probe, &address.any, sizeof address.v6);
    close(probe);
    return is_connected;
}

/* What is written to a connected socket is not seen, so the connect() stands for it. */
void on_datagram_connect(const struct seccomp_notif *call, int family, const struct destination *to) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    if (is_watching && !is_probe(to->port) && has_route(call)) note_sent(call->pid, to);
    if (is_watching || !was_recorded(to)) return let_through(call->id);
    if (sink < 0 && bind(sink = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0), (void *)&address, sizeof address))
        die("opening a port for datagrams");
    getsockname(sink, (void *)&address, &(socklen_t){sizeof address});
    report_passed(call->pid, "udp", to);
    swap_socket(call, dial_loopback(family, address.sin_port, SOCK_DGRAM));
}

void forget_datagrams(void) {
    set_clear(&considered);
    if (sink >= 0) close(sink), sink = -1;
}
