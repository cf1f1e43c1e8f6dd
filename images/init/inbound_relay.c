/* Copies bytes between a recorded agent and a caller, and tells the runner of them.
 *
 * The runner is told before the bytes go on, so it hears of a request before anything that the
 * request causes. Nothing here waits for an answer of the runner's, or looks into the bytes. */
#include <errno.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "inbound.h"

#define COPY_SIZE 65536
#define COPIES_IN_A_TURN 16
#define MOST_DRAINED (64 << 20)
#define TIME_TO_TAKE_THE_REST (60 * SECOND)

enum side { CALLER, AGENT };

/* One socket, and what was read from it and is still to be sent on the other. */
struct end {
    int socket;
    char *data;
    size_t sent, size;
    bool has_ended, is_shut, is_broken;
};

static struct relay {
    unsigned id;
    struct end ends[2];
    struct shown *shown;
    struct relay *next, **link;
} *relays;

int relay_events = -1;
static int pair_listener = -1;
static unsigned last_id;
static int64_t last_progress;

static void note_end(struct relay *relay, enum side side, bool is_broken) {
    relay->ends[side].has_ended = true, relay->ends[side].is_broken |= is_broken;
    if (!is_passing) tell(NULL, 0, "caller-ended %u %d %d", relay->id, side, is_broken);
}

/* Returns whether anything came. */
static bool take(struct relay *relay, enum side side) {
    static char buffer[COPY_SIZE];
    struct end *end = &relay->ends[side];
    ssize_t got = end->has_ended ? -1 : recv(end->socket, buffer, sizeof buffer, MSG_DONTWAIT);
    if (got < 0 && (end->has_ended || errno == EAGAIN)) return false;
    if (got <= 0) return note_end(relay, side, got < 0), true;
    if (!is_passing) tell(buffer, got, "caller-data %u %d", relay->id, side);
    if (!(end->data = realloc(end->data, end->size + got))) die("carrying a caller's connection");
    memcpy(end->data + end->size, buffer, got);
    end->size += got;
    return true;
}

/* Returns whether nothing is left to send. */
static bool pass_on(struct relay *relay, enum side side) {
    struct end *from = &relay->ends[side], *to = &relay->ends[!side];
    while (from->sent < from->size) {
        ssize_t sent = send(to->socket, from->data + from->sent, from->size - from->sent, MSG_DONTWAIT | MSG_NOSIGNAL);
        if (sent < 0) return to->is_broken |= errno != EAGAIN, false;
        from->sent += sent, last_progress = real_now();
    }
    free(from->data), from->data = NULL, from->sent = from->size = 0;
    if (from->has_ended && !from->is_broken && !from->is_shut) shutdown(to->socket, SHUT_WR), from->is_shut = true;
    return true;
}

/* The events are edge-triggered, and each call of this raises those that apply once more. */
static void watch(struct relay *relay, enum side side, int operation) {
    struct epoll_event event = {EPOLLIN | EPOLLOUT | EPOLLET, {.u64 = (uintptr_t)relay | side}};
    epoll_ctl(relay_events, operation, relay->ends[side].socket, &event);
}

static void copy(struct relay *relay, enum side side) {
    for (int turn = 0; turn < COPIES_IN_A_TURN; turn++)
        if (!pass_on(relay, side) || !take(relay, side)) return;
    watch(relay, side, EPOLL_CTL_MOD);
}

static void close_if_over(struct relay *relay) {
    struct end *ends = relay->ends;
    bool is_broken = ends[CALLER].is_broken || ends[AGENT].is_broken;
    if (!is_broken && !(ends[CALLER].is_shut && ends[AGENT].is_shut)) return;
    for (enum side side = CALLER; side <= AGENT; side++) {
        if (!ends[side].is_broken) continue;
        while (take(relay, side)) {} /* what came before a reset can still be read */
        pass_on(relay, side), note_end(relay, side, true);
    }
    if (!is_passing) tell(NULL, 0, "caller-gone %u", relay->id);
    for (struct end *end = ends; end < ends + 2; end++) {
        if (is_broken) setsockopt(end->socket, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger));
        epoll_ctl(relay_events, EPOLL_CTL_DEL, end->socket, NULL);
        close(end->socket), free(end->data);
    }
    if ((*relay->link = relay->next)) relay->next->link = relay->link;
    retire_addresses(relay->shown), free(relay);
}

void tend_relays(void) {
    struct epoll_event event;
    for (int turn = 0; turn < COPIES_IN_A_TURN && epoll_wait(relay_events, &event, 1, 0) == 1; turn++) {
        struct relay *relay = (struct relay *)(uintptr_t)(event.data.u64 & ~1ULL);
        if (event.events & EPOLLERR) relay->ends[event.data.u64 & 1].is_broken = true;
        copy(relay, AGENT), copy(relay, CALLER), close_if_over(relay);
    }
}

void drain_relays(void) {
    last_progress = real_now();
    for (struct relay *relay = relays, *next; relay; relay = next) {
        next = relay->next;
        while (relay->ends[AGENT].size < MOST_DRAINED && take(relay, AGENT)) {}
        pass_on(relay, AGENT), close_if_over(relay);
    }
}

bool owes_callers(void) {
    for (struct relay *relay = relays; relay; relay = relay->next)
        if (!relay->ends[AGENT].is_shut) return real_now() - last_progress < TIME_TO_TAKE_THE_REST;
    return false;
}

static bool open_pair_listener(void) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    int listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (bind(listener, (void *)&address, sizeof address) || listen(listener, SOMAXCONN) ||
        (relay_events = epoll_create1(EPOLL_CLOEXEC)) < 0)
        return close(listener), false;
    return pair_listener = listener, true;
}

/* A TCP pair, since servers set TCP's options on what they accept. The first is the agent's. */
static bool make_pair(int family, int pair[2]) {
    union address address, peer;
    if (pair_listener < 0 && !open_pair_listener()) return false;
    getsockname(pair_listener, &address.any, &(socklen_t){sizeof address.v6});
    if ((pair[0] = dial_loopback(family, address.v4.sin_port, SOCK_STREAM)) < 0) return false;
    getsockname(pair[0], &address.any, &(socklen_t){sizeof address.v6});
    while (poll(&(struct pollfd){pair_listener, POLLIN, 0}, 1, 5000) > 0 &&
           (pair[1] = accept4(pair_listener, &peer.any, &(socklen_t){sizeof peer.v6}, SOCK_CLOEXEC)) >= 0) {
        if (peer.v4.sin_port == address.v4.sin_port && peer.v4.sin_addr.s_addr == htonl(INADDR_LOOPBACK)) return true;
        close(pair[1]); /* any process can dial the listener */
    }
    return close(pair[0]), false;
}

/* An accepted socket has these from its listener. */
static void move_options(int accepted, int pair[2]) {
    static const int OPTIONS[][2] = {{SOL_SOCKET, SO_RCVTIMEO}, {SOL_SOCKET, SO_SNDTIMEO},  {SOL_SOCKET, SO_KEEPALIVE},
                                     {SOL_SOCKET, SO_LINGER},   {SOL_SOCKET, SO_REUSEADDR}, {IPPROTO_TCP, TCP_NODELAY}};
    for (size_t index = 0; index < sizeof OPTIONS / sizeof *OPTIONS; index++) {
        char value[16];
        socklen_t size = sizeof value;
        if (!getsockopt(accepted, OPTIONS[index][0], OPTIONS[index][1], value, &size))
            setsockopt(pair[0], OPTIONS[index][0], OPTIONS[index][1], value, size);
    }
    /* The agent's own end does whatever delaying and lingering it asked for. */
    setsockopt(accepted, SOL_SOCKET, SO_LINGER, &(struct linger){0}, sizeof(struct linger));
    setsockopt(accepted, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    setsockopt(pair[1], IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
}

static void report_arrival(unsigned id, pid_t thread, const struct addresses *addresses) {
    char program[PROGRAM_SIZE], data[PROGRAM_SIZE + 2 * NAME_SIZE];
    struct destination own, peer;
    describe(&addresses->own, &own), describe(&addresses->peer, &peer);
    pid_t process = process_of(thread, program);
    int size = snprintf(data, sizeof data, "%s%c%s%c%s", program, 0, own.ip, 0, peer.ip);
    tell(data, size, "caller-came %u %d %u %u", id, process, own.port, peer.port);
}

int start_relay(pid_t thread, int accepted) {
    struct addresses addresses = {0};
    int pair[2];
    getsockname(accepted, &addresses.own.any, &(socklen_t){sizeof addresses.own.v6});
    struct relay *relay = malloc(sizeof *relay);
    if (!relay || !peer_of(accepted, &addresses.peer) || !make_pair(addresses.own.any.sa_family, pair))
        return free(relay), -1;
    move_options(accepted, pair);
    *relay = (struct relay){++last_id, {{.socket = accepted}, {.socket = pair[1]}},
                            show_addresses(pair[0], &addresses), relays, &relays};
    if (relays) relays->link = &relay->next;
    relays = relay;
    report_arrival(relay->id, thread, &addresses);
    watch(relay, CALLER, EPOLL_CTL_ADD), watch(relay, AGENT, EPOLL_CTL_ADD);
    /* What has come already can be read at once, as it could from the real socket. */
    copy(relay, CALLER), close_if_over(relay);
    return pair[0];
}
