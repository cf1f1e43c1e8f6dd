/* Reports datagrams and where they go. A recording sends them, and a replay only seems to. */
#include <errno.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "../programs.h"
#include "clocks.h"
#include "files.h"
#include "network.h"

#define DNS_PORT 53
#define MAX_PIECES 1024
#define LARGEST_DATAGRAM 65536
#define CONNECTED_SLOTS 256

struct datagram {
    union address address;
    struct destination to;
    bool is_addressed;
    size_t size;
    char data[NAME_SIZE + 8 + LARGEST_DATAGRAM]; /* the host, a NUL and then the content */
};

static struct set considered, noted;
static struct connected {
    ino_t inode;
    struct destination to;
} connected[CONNECTED_SLOTS];
static unsigned connected_count;
/* A replayed socket is connected to it, so it gets whatever is sent by a call that we do not see. */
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

/* Returns whether what goes there is the world's to see. */
static bool note_sent(pid_t thread, const struct destination *to) {
    if (to->port == DNS_PORT || is_in_lookup(thread)) return false;
    if (set_add(&considered, hash_destination(to)) && !is_own_datagram_port(to))
        report_passed(thread, "udp", to), set_add(&noted, hash_destination(to));
    return set_has(&noted, hash_destination(to));
}

static bool find_peer(const struct seccomp_notif *call, struct destination *to) {
    ino_t inode = connected_count ? inode_of(call->pid, call->data.args[0]) : 0;
    for (unsigned age = 1; inode && age <= connected_count && age <= CONNECTED_SLOTS; age++) {
        const struct connected *socket = &connected[(connected_count - age) % CONNECTED_SLOTS];
        if (socket->inode == inode) return *to = socket->to, true;
    }
    return false;
}

static void add_piece(pid_t thread, struct datagram *datagram, struct iovec piece) {
    if (piece.iov_len > LARGEST_DATAGRAM - datagram->size) piece.iov_len = LARGEST_DATAGRAM - datagram->size;
    char *end = datagram->data + strlen(datagram->data) + 1 + datagram->size;
    ssize_t got = read_memory(thread, (uint64_t)piece.iov_base, end, piece.iov_len);
    if (got > 0) datagram->size += got;
}

/* Reads a call's datagram of this index. False if it is none that leaves over IP. */
static bool read_datagram(const struct seccomp_notif *call, unsigned index, struct datagram *datagram) {
    static struct iovec pieces[MAX_PIECES];
    const __u64 *arguments = call->data.args;
    int number = call->data.nr;
    struct msghdr message = {.msg_iov = (void *)arguments[1], .msg_iovlen = arguments[2]}; /* as writev() has it */
    if (number == SYS_sendto) message.msg_name = (void *)arguments[4], message.msg_namelen = arguments[5];
    datagram->is_addressed = false, datagram->size = 0;
    if ((number == SYS_sendmsg || number == SYS_sendmmsg) &&
        read_memory(call->pid, arguments[1] + index * sizeof(struct mmsghdr), &message, sizeof message) != sizeof message)
        return false;
    datagram->is_addressed = message.msg_name && message.msg_namelen &&
                             read_address_at(call->pid, (uint64_t)message.msg_name, message.msg_namelen, &datagram->address);
    if (!(datagram->is_addressed ? describe(&datagram->address, &datagram->to) : find_peer(call, &datagram->to)) ||
        !shares_our(call->pid, "net"))
        return false;
    strcpy(datagram->data, datagram->to.host);
    if (number == SYS_sendto || number == SYS_write)
        return add_piece(call->pid, datagram, (struct iovec){(void *)arguments[1], arguments[2]}), true;
    size_t count = message.msg_iovlen < MAX_PIECES ? message.msg_iovlen : MAX_PIECES;
    if (read_memory(call->pid, (uint64_t)message.msg_iov, pieces, count * sizeof *pieces) == (ssize_t)(count * sizeof *pieces))
        for (size_t piece = 0; piece < count; piece++) add_piece(call->pid, datagram, pieces[piece]);
    return true;
}

static void report_datagram(pid_t thread, const struct datagram *datagram) {
    char program[PROGRAM_SIZE];
    pid_t process = process_of(thread, program);
    tell(datagram->data, strlen(datagram->data) + 1 + datagram->size, "datagram %d %d %u %s", process, thread,
         datagram->to.port, is_a_browser(program) ? "browser" : "-");
}

bool on_send(const struct seccomp_notif *call) {
    static struct datagram datagram;
    const struct destination *to = &datagram.to;
    bool is_batch = call->data.nr == SYS_sendmmsg, is_read = false;
    unsigned done = 0, count = is_batch ? (unsigned)call->data.args[2] : 1, size = 0;
    for (; done < count && done < MAX_PIECES && (is_read = read_datagram(call, done, &datagram)); done++) {
        if (is_watching) {
            if (note_sent(call->pid, to)) report_datagram(call->pid, &datagram);
            continue;
        }
        if (!was_recorded(to)) break;
        report_passed(call->pid, "udp", to), report_datagram(call->pid, &datagram);
        size = datagram.size;
        uint64_t length_at = call->data.args[1] + done * sizeof(struct mmsghdr) + offsetof(struct mmsghdr, msg_len);
        if (is_batch) write_memory(call->pid, length_at, &size, sizeof size);
    }
    if (is_watching || !count) return false;
    /* The caller of a batch offers the rest again. */
    if (done) return answer_value(call->id, is_batch ? done : size), true;
    if (datagram.is_addressed && block_host_socket(call, &datagram.address)) return true;
    if (is_read && !(to->loopback && receives_datagrams(to->port))) report_blocked(call->pid, "udp", to->host, to->port);
    return false;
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

static void report_unseen(pid_t process, const struct destination *to) {
    tell(to->host, strlen(to->host), "unseen-datagrams %d %u", process, to->port);
}

/* Only the preload library has a send() on a connected socket come to us. */
static void note_connected(const struct seccomp_notif *call, ino_t inode, const struct destination *to) {
    connected[connected_count++ % CONNECTED_SLOTS] = (struct connected){inode, *to};
    if (caller_of(call->pid)->is_static) report_unseen(process_id(call->pid), to);
}

void on_datagram_connect(const struct seccomp_notif *call, int family, const struct destination *to) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    if (is_watching && !is_probe(to->port) && has_route(call) && note_sent(call->pid, to))
        note_connected(call, inode_of(call->pid, call->data.args[0]), to);
    if (is_watching || !was_recorded(to)) return let_through(call->id);
    if (sink < 0 && bind(sink = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0), (void *)&address, sizeof address))
        die("opening a port for datagrams");
    getsockname(sink, (void *)&address, &(socklen_t){sizeof address});
    report_passed(call->pid, "udp", to);
    struct stat status = {0};
    int end = dial_loopback(family, address.sin_port, SOCK_DGRAM);
    fstat(end, &status);
    note_connected(call, status.st_ino, to);
    swap_socket(call, end);
}

void forget_datagrams(void) {
    if (sink >= 0 && recv(sink, NULL, 0, MSG_DONTWAIT) >= 0)
        report_unseen(0, &connected[(connected_count - 1) % CONNECTED_SLOTS].to);
    set_clear(&considered), set_clear(&noted), connected_count = 0;
    if (sink >= 0) close(sink), sink = -1;
}
