/* Catches connect(). The runner decides how each attempt ends; for one that succeeds, the agent's
 * socket is replaced by one end of a loopback pair, and the proxy is given the other. */
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "network.h"

#define REMEMBERED_SOCKETS 4096
#define DNS_PORT 53

static struct attempt {
    enum { FREE, UNDECIDED, STALLED, RELEASED } state;
    unsigned id;
    uint64_t call;
    pid_t thread;
    int descriptor, family, flags, listener;
    ino_t inode;
    in_port_t own_port;
    void *held;
    struct destination destination;
} attempts[MAX_PENDING];

#define EACH_ATTEMPT(attempt) \
    for (struct attempt *attempt = attempts; attempt < attempts + MAX_PENDING; attempt++)

static unsigned last_id, swap_count;
static bool reserved[65536];
static int64_t next_table_read;
static ino_t swapped[REMEMBERED_SOCKETS];
static unsigned swapped_for[REMEMBERED_SOCKETS];

unsigned connection_of(pid_t thread, int descriptor) {
    ino_t inode = inode_of(thread, descriptor);
    for (unsigned age = 1; inode && age <= REMEMBERED_SOCKETS; age++) {
        unsigned index = (swap_count - age) % REMEMBERED_SOCKETS;
        if (swapped[index] == inode) return swapped_for[index];
    }
    return 0;
}

/* Some clients call connect() again to learn how the first call went. */
static bool was_swapped(const struct seccomp_notif *call) {
    ino_t inode = inode_of(call->pid, call->data.args[0]);
    for (int index = 0; index < REMEMBERED_SOCKETS; index++)
        if (swapped[index] == inode) return true;
    return false;
}

int flags_of(const struct seccomp_notif *call) {
    char info[256];
    read_file(info, sizeof info, "/proc/%d/fdinfo/%d", call->pid, (int)call->data.args[0]);
    const char *flags = strstr(info, "flags:");
    return flags ? strtol(flags + 6, NULL, 8) : 0;
}

static struct attempt attempt_of(const struct seccomp_notif *call) {
    return (struct attempt){.call = call->id, .thread = call->pid, .descriptor = call->data.args[0],
                            .flags = flags_of(call), .listener = -1};
}

/* The address to which a watched agent has bound its socket, where we may take a copy of that. */
static void find_source(const struct seccomp_notif *call, char source[NAME_SIZE]) {
    union address address = {0};
    struct destination bound;
    int process = syscall(SYS_pidfd_open, process_id(call->pid), 0);
    int copy = syscall(SYS_pidfd_getfd, process, (int)call->data.args[0], 0);
    if (!getsockname(copy, &address.any, &(socklen_t){sizeof address.v6}) && describe(&address, &bound) &&
        strcmp(bound.ip, "0.0.0.0") && strcmp(bound.ip, "::"))
        strcpy(source, bound.ip);
    close(copy), close(process);
}

/* `way` is a source address, or for a Unix socket the name of our listener. */
static bool ask_runner(struct attempt asked, const char *way) {
    EACH_ATTEMPT(attempt) {
        if (attempt->state != FREE) continue;
        char program[PROGRAM_SIZE], data[PROGRAM_SIZE + 4 * NAME_SIZE];
        const struct destination *to = &asked.destination;
        *attempt = asked, attempt->state = UNDECIDED, attempt->id = ++last_id;
        pid_t process = process_of(asked.thread, program);
        int size = snprintf(data, sizeof data, "%s%c%s%c%s%c%s", program, 0, to->host, 0, to->ip, 0, way);
        /* On the host, other processes take ids between those of two threads. Traces of the first
         * entropy scheme were made in a sandbox, and count by ids. */
        uint32_t turn = entropy_scheme == 1 ? 0 : page->thread_numbers[asked.thread % THREAD_SLOTS];
        tell(data, size, "connect %u %d %d %u %d %u %d %d", attempt->id, process, asked.thread, to->port,
             !(asked.flags & O_NONBLOCK), page->tasks[asked.thread % THREAD_SLOTS], is_watching,
             turn && asked.thread != process ? (int)turn : asked.thread - process);
        return true;
    }
    return false;
}

bool offer_local_socket(pid_t thread, const struct destination *to, const char *relay, void *held) {
    return ask_runner((struct attempt){.thread = thread, .listener = -1, .held = held, .destination = *to}, relay);
}

static void catch(const struct seccomp_notif *call, int family, const struct destination *to) {
    char source[NAME_SIZE] = "";
    struct attempt attempt = attempt_of(call);
    attempt.family = family, attempt.destination = *to;
    if (is_watching) find_source(call, source);
    if (ask_runner(attempt, source)) return;
    if (is_watching) report_passed(call->pid, "tcp", to), let_through(call->id);
    else report_blocked(call->pid, "tcp", to->host, to->port), answer_syscall(call->id, ENOBUFS);
}

static bool is_own_server(const struct destination *to) {
    return is_watching ? is_own_listener(to) : to->loopback && !reserved[to->port] && agent_listens_on(to->port);
}

static void on_local_connect(const struct seccomp_notif *call, const union address *address) {
    struct destination to;
    bool may_be_caught = shares_our(call->pid, "net") && has_protocol(call, "UNIX-STREAM") && !was_swapped(call);
    if (may_be_caught && is_watching) watch_local_socket(call, address);
    else if (may_be_caught && describe_local(call->pid, address, &to) && was_recorded(&to)) catch(call, AF_UNIX, &to);
    else if (is_watching || !block_host_socket(call, address)) let_through(call->id);
}

void on_connect(const struct seccomp_notif *call) {
    static const struct destination UNREADABLE = {.host = "an address that the process keeps unreadable"};
    union address address;
    struct destination to;
    tend_stalled_connects();
    if (!read_address(call, 1, &address)) {
        if (is_watching) report_passed(call->pid, "tcp", &UNREADABLE), let_through(call->id);
        else report_blocked(call->pid, "tcp", UNREADABLE.host, 0), answer_syscall(call->id, EACCES);
    } else if (address.any.sa_family == AF_UNIX) {
        on_local_connect(call, &address);
    } else if (!describe(&address, &to) || !shares_our(call->pid, "net") || is_in_lookup(call->pid) ||
               (is_watching && to.port == DNS_PORT) || was_swapped(call)) {
        /* A child that the agent has cut off from the network must stay cut off. */
        let_through(call->id);
    } else if (has_protocol(call, "UDP")) {
        on_datagram_connect(call, address.any.sa_family, &to);
    } else if (!has_protocol(call, "TCP")) {
        let_through(call->id);
    } else if (is_own_server(&to)) {
        tell(NULL, 0, "own-port %u", to.port);
        note_own_connect(call->pid, call->data.args[0], to.port);
        let_through(call->id);
    } else {
        catch(call, address.any.sa_family, &to);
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

static int dial_listener(struct attempt *attempt, int flags) {
    struct sockaddr_in address = {0};
    getsockname(attempt->listener, (void *)&address, &(socklen_t){sizeof address});
    int end = dial_loopback(attempt->family, address.sin_port, SOCK_STREAM | flags);
    if (end < 0) die("making a socket pair");
    getsockname(end, (void *)&address, &(socklen_t){sizeof address});
    attempt->own_port = address.sin_port;
    return end;
}

static void give_to_agent(struct attempt *attempt, int end, int error) {
    struct stat status;
    fstat(end, &status);
    page->threads[attempt->thread % THREAD_SLOTS].connection = swapped_for[swap_count % REMEMBERED_SOCKETS] = attempt->id;
    attempt->inode = swapped[swap_count++ % REMEMBERED_SOCKETS] = status.st_ino;
    fcntl(end, F_SETFL, attempt->flags & O_NONBLOCK);
    struct seccomp_notif_addfd swap = {attempt->call, SECCOMP_ADDFD_FLAG_SETFD, end,
                                       attempt->descriptor, attempt->flags & O_CLOEXEC};
    if (ioctl(notifications, SECCOMP_IOCTL_NOTIF_ADDFD, &swap) < 0 && errno == EINVAL)
        die("handing over a socket (Linux 5.9 or later is needed)");
    close(end);
    answer_syscall(attempt->call, error);
}

void swap_socket(const struct seccomp_notif *call, int end) {
    struct attempt attempt = attempt_of(call);
    give_to_agent(&attempt, end, 0);
}

static void release(struct attempt *attempt) {
    if (attempt->state != FREE && attempt->listener >= 0) close(attempt->listener);
    attempt->state = FREE;
}

static const char *label_of(const struct attempt *attempt) {
    static char label[NAME_SIZE + 32];
    const struct destination *to = &attempt->destination;
    snprintf(label, sizeof label, "%u %s", attempt->id, to->port ? to->host : "localhost");
    return label;
}

static void hand_over(struct attempt *attempt, int end) {
    const char *label = label_of(attempt);
    send_descriptor(proxy_socket, end, label, strlen(label));
    close(end);
    release(attempt);
}

static bool give_to_proxy(struct attempt *attempt, int wait_ms) {
    for (struct sockaddr_in peer = {0};;) {
        poll(&(struct pollfd){attempt->listener, POLLIN, 0}, 1, wait_ms);
        int end = accept4(attempt->listener, (void *)&peer, &(socklen_t){sizeof peer}, SOCK_CLOEXEC);
        if (end < 0) return false;
        if (peer.sin_port == attempt->own_port) return send_at_once(end), hand_over(attempt, end), true;
        close(end); /* on the host, any process can dial the listener */
    }
}

static struct attempt *find(unsigned id) {
    EACH_ATTEMPT(attempt)
        if (attempt->state != FREE && attempt->id == id) return attempt;
    return NULL;
}

void decide_connect(unsigned id, int error) {
    struct attempt *attempt = find(id);
    if (!attempt) return;
    if (attempt->held) {
        settle_local_socket(attempt->held, error ? NULL : label_of(attempt));
        release(attempt);
    } else if (is_watching && attempt->state == UNDECIDED && is_own_listener(&attempt->destination)) {
        /* The agent's server has begun to listen since the call was made. */
        tell(NULL, 0, "own-port %u", attempt->destination.port), tell(NULL, 0, "withdrawn %u", id);
        note_own_connect(attempt->thread, attempt->descriptor, attempt->destination.port);
        let_through(attempt->call);
        release(attempt);
    } else if (error) {
        if (attempt->state == UNDECIDED) answer_syscall(attempt->call, error);
        release(attempt);
    } else if (attempt->state == STALLED) {
        close(accept(attempt->listener, NULL, NULL)); /* room for the agent's next SYN */
        attempt->state = RELEASED;
    } else if (attempt->state == UNDECIDED && attempt->family == AF_UNIX) {
        int pair[2];
        if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair)) die("making a socket pair");
        hand_over(attempt, pair[0]);
        give_to_agent(attempt, pair[1], 0);
    } else if (attempt->state == UNDECIDED) {
        open_listener(attempt);
        int end = dial_listener(attempt, 0);
        if (!give_to_proxy(attempt, 5000)) die("accepting a socket pair");
        give_to_agent(attempt, end, 0);
    }
}

void divert_connect(unsigned id, unsigned port) {
    struct attempt *attempt = find(id);
    if (!attempt || attempt->state != UNDECIDED) return;
    int end = dial_loopback(attempt->family, htons(port), SOCK_STREAM);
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

void dial_for_proxy(unsigned id, unsigned port) {
    char label[16];
    int end = dial_loopback(AF_INET, htons(port), SOCK_STREAM);
    if (end < 0) end = dial_own_ipv6(port);
    if (end >= 0 && id)
        send_descriptor(proxy_socket, end, label, snprintf(label, sizeof label, "%u", id));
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
        if (attempt->state == RELEASED && give_to_proxy(attempt, 0)) continue;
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
    next_table_read = 0;
    if (!last_id) return;
    EACH_ATTEMPT(attempt) {
        /* A watched agent's children go on, and so do their calls. */
        if (attempt->state == UNDECIDED && attempt->held) settle_local_socket(attempt->held, NULL);
        else if (attempt->state == UNDECIDED && is_watching) let_through(attempt->call);
        release(attempt);
    }
    last_id = 0;
}
