/* Catches connect(). The runner decides how each attempt ends; for one that succeeds, the agent's
 * socket is replaced by one end of a loopback pair, and the gateway is given the other. */
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "destination.h"

#define REMEMBERED_SOCKETS 4096

static struct attempt {
    enum { FREE, UNDECIDED, STALLED, RELEASED } state;
    unsigned id;
    uint64_t call;
    pid_t thread;
    int descriptor, family, flags, listener;
    ino_t inode;
    struct destination destination;
} attempts[MAX_PENDING];

#define EACH_ATTEMPT(attempt) \
    for (struct attempt *attempt = attempts; attempt < attempts + MAX_PENDING; attempt++)

static unsigned last_id, swap_count;
static bool reserved[65536];
static int64_t next_table_read;
static ino_t swapped[REMEMBERED_SOCKETS];

static ino_t inode_of(pid_t thread, int descriptor) {
    char target[64];
    read_link(target, sizeof target, "/proc/%d/fd/%d", thread, descriptor);
    return strncmp(target, "socket:[", 8) ? 0 : strtoull(target + 8, NULL, 10);
}

static bool is_fresh_tcp_socket(pid_t thread, int descriptor) {
    char path[64], protocol[32] = "";
    snprintf(path, sizeof path, "/proc/%d/fd/%d", thread, descriptor);
    getxattr(path, "system.sockprotoname", protocol, sizeof protocol - 1);
    if (!strstr(protocol, "TCP")) return false;
    /* Some clients call connect() again to learn how the first call went. */
    ino_t inode = inode_of(thread, descriptor);
    for (int index = 0; index < REMEMBERED_SOCKETS; index++)
        if (swapped[index] == inode) return false;
    return true;
}

static void ask_runner(const struct seccomp_notif *call, int family, const struct destination *to) {
    EACH_ATTEMPT(attempt) {
        if (attempt->state != FREE) continue;
        char info[256], program[PROGRAM_SIZE], data[PROGRAM_SIZE + NAME_SIZE];
        int descriptor = call->data.args[0];
        read_file(info, sizeof info, "/proc/%d/fdinfo/%d", call->pid, descriptor);
        const char *flags = strstr(info, "flags:");
        *attempt = (struct attempt){UNDECIDED, ++last_id, call->id, call->pid, descriptor, family,
                                    flags ? strtol(flags + 6, NULL, 8) : 0, -1, 0, *to};
        pid_t process = process_of(call->pid, program);
        int size = snprintf(data, sizeof data, "%s%c%s", program, 0, to->host);
        tell(data, size, "connect %u %d %d %u %d %u", attempt->id, process, call->pid, to->port,
             !(attempt->flags & O_NONBLOCK), page->tasks[call->pid % THREAD_SLOTS]);
        return;
    }
    report_blocked(call->pid, "tcp", to->host, to->port);
    answer_syscall(call->id, ENOBUFS);
}

void on_connect(const struct seccomp_notif *call) {
    union address address;
    struct destination to;
    tend_stalled_connects();
    if (!read_address(call, 1, &address)) {
        report_blocked(call->pid, "tcp", "an address that the process keeps unreadable", 0);
        answer_syscall(call->id, EACCES);
    } else if (!is_watching && block_host_socket(call, &address)) {
        return;
    } else if (!describe(&address, &to) || !is_fresh_tcp_socket(call->pid, call->data.args[0])) {
        let_through(call->id);
    } else if (!is_watching && to.loopback && !reserved[to.port] && agent_listens_on(to.port)) {
        tell(NULL, 0, "own-port %u", to.port);
        let_through(call->id);
    } else {
        ask_runner(call, address.any.sa_family, &to);
    }
}

static void send_at_once(int end) {
    int yes = 1;
    setsockopt(end, IPPROTO_TCP, TCP_NODELAY, &yes, sizeof yes);
}

/* With a backlog of 0 the listener holds one connection and ignores further attempts. */
static void open_listener(struct attempt *attempt) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    attempt->listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (bind(attempt->listener, (void *)&address, sizeof address) || listen(attempt->listener, 0))
        die("opening a listener");
}

static int dial_loopback(int family, in_port_t port, int flags) {
    union address address = {.v4 = {AF_INET, port, {htonl(INADDR_LOOPBACK)}, {0}}};
    if (family == AF_INET6) {
        address.v6 = (struct sockaddr_in6){.sin6_family = AF_INET6, .sin6_port = port};
        inet_pton(AF_INET6, "::ffff:127.0.0.1", &address.v6.sin6_addr);
    }
    int end = socket(family, SOCK_STREAM | SOCK_CLOEXEC | flags, 0);
    send_at_once(end);
    if (connect(end, &address.any, sizeof address.v6) == 0 || errno == EINPROGRESS) return end;
    close(end);
    return -1;
}

static int dial_listener(const struct attempt *attempt, int flags) {
    struct sockaddr_in address = {0};
    getsockname(attempt->listener, (void *)&address, &(socklen_t){sizeof address});
    int end = dial_loopback(attempt->family, address.sin_port, flags);
    if (end < 0) die("making a socket pair");
    return end;
}

static void give_to_agent(struct attempt *attempt, int end, int error) {
    struct stat status;
    fstat(end, &status);
    attempt->inode = swapped[swap_count++ % REMEMBERED_SOCKETS] = status.st_ino;
    fcntl(end, F_SETFL, attempt->flags & O_NONBLOCK);
    struct seccomp_notif_addfd swap = {attempt->call, SECCOMP_ADDFD_FLAG_SETFD, end,
                                       attempt->descriptor, attempt->flags & O_CLOEXEC};
    if (ioctl(notifications, SECCOMP_IOCTL_NOTIF_ADDFD, &swap) < 0 && errno == EINVAL)
        die("handing over a socket (Linux 5.9 or later is needed)");
    close(end);
    answer_syscall(attempt->call, error);
}

static void release(struct attempt *attempt) {
    if (attempt->state != FREE && attempt->listener >= 0) close(attempt->listener);
    attempt->state = FREE;
}

static bool give_to_gateway(struct attempt *attempt, int wait_ms) {
    poll(&(struct pollfd){attempt->listener, POLLIN, 0}, 1, wait_ms);
    int end = accept4(attempt->listener, NULL, NULL, SOCK_CLOEXEC);
    if (end < 0) return false;
    char label[NAME_SIZE + 16];
    send_at_once(end);
    send_descriptor(gateway_socket, end, label,
                    snprintf(label, sizeof label, "%u %s", attempt->id, attempt->destination.host));
    close(end);
    release(attempt);
    return true;
}

static struct attempt *find(unsigned id) {
    EACH_ATTEMPT(attempt)
        if (attempt->state != FREE && attempt->id == id) return attempt;
    return NULL;
}

void decide_connect(unsigned id, int error) {
    struct attempt *attempt = find(id);
    if (!attempt) return;
    if (error) {
        if (attempt->state == UNDECIDED) answer_syscall(attempt->call, error);
        release(attempt);
    } else if (attempt->state == STALLED) {
        close(accept(attempt->listener, NULL, NULL)); /* room for the agent's next SYN */
        attempt->state = RELEASED;
    } else if (attempt->state == UNDECIDED) {
        open_listener(attempt);
        int end = dial_listener(attempt, 0);
        if (!give_to_gateway(attempt, 5000)) die("accepting a socket pair");
        give_to_agent(attempt, end, 0);
    }
}

void divert_connect(unsigned id, unsigned port) {
    struct attempt *attempt = find(id);
    if (!attempt || attempt->state != UNDECIDED) return;
    int end = dial_loopback(attempt->family, htons(port), 0);
    if (end < 0) answer_syscall(attempt->call, ECONNREFUSED);
    else give_to_agent(attempt, end, 0);
    release(attempt);
}

/* A server that listens on "localhost" may have taken ::1 alone. */
static int dial_own_ipv6(unsigned port) {
    struct sockaddr_in6 address = {.sin6_family = AF_INET6, .sin6_port = htons(port),
                                   .sin6_addr = IN6ADDR_LOOPBACK_INIT};
    int end = socket(AF_INET6, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (connect(end, (void *)&address, sizeof address) == 0) return end;
    close(end);
    return -1;
}

static long sockets_in_use(const char *table) {
    char text[512];
    read_file(text, sizeof text, "/proc/net/%s", table);
    const char *count = strstr(text, "inuse ");
    return count ? atol(count + 6) : 0;
}

/* Reading the tables takes longer than an agent stays idle, so it waits for a sign of change. */
void tell_listening(void) {
    static bool listening[65536];
    static long counted;
    char list[1024];
    size_t used = 0;
    long count = sockets_in_use("sockstat") + sockets_in_use("sockstat6");
    if (count != counted || real_now() >= next_table_read) {
        mark_listening(listening);
        counted = count, next_table_read = real_now() + SECOND;
    }
    for (unsigned port = 1; port < 65536 && used + 8 < sizeof list; port++)
        if (listening[port] && !reserved[port]) used += sprintf(list + used, "%u ", port);
    tell(list, used, "listening");
}

void dial_for_gateway(unsigned id, unsigned port) {
    char label[16];
    int end = dial_loopback(AF_INET, htons(port), 0);
    if (end < 0) end = dial_own_ipv6(port);
    if (end >= 0 && id)
        send_descriptor(gateway_socket, end, label, snprintf(label, sizeof label, "%u", id));
    close(end);
    tell(NULL, 0, "dialed %d", end >= 0);
}

void reserve_port(unsigned port) { reserved[port & 0xffff] = true; }

/* Leaves a non-blocking connect() in progress, so that the agent's own timeout can fire. */
void stall_connect(unsigned id) {
    struct attempt *attempt = find(id);
    if (!attempt || attempt->state != UNDECIDED) return;
    open_listener(attempt);
    close(dial_listener(attempt, 0));
    poll(&(struct pollfd){attempt->listener, POLLIN, 0}, 1, 5000);
    give_to_agent(attempt, dial_listener(attempt, SOCK_NONBLOCK), EINPROGRESS);
    attempt->state = STALLED;
}

bool tend_stalled_connects(void) {
    bool any = false;
    EACH_ATTEMPT(attempt) {
        if (attempt->state != STALLED && attempt->state != RELEASED) continue;
        if (attempt->state == RELEASED && give_to_gateway(attempt, 0)) continue;
        any = true;
        if (inode_of(attempt->thread, attempt->descriptor) == attempt->inode) continue;
        tell(NULL, 0, "abandoned %u", attempt->id);
        release(attempt);
    }
    return any;
}

bool connects_undecided(void) {
    EACH_ATTEMPT(attempt)
        if (attempt->state == UNDECIDED || attempt->state == RELEASED) return true;
    return false;
}

void forget_connects(void) {
    EACH_ATTEMPT(attempt) release(attempt);
    last_id = 0, next_table_read = 0;
}
