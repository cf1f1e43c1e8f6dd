/* In a replay, connects to the agent in the place of a recorded caller. */
#include <arpa/inet.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "inbound.h"

#define IP_SIZE 64
#define HANDSHAKE_MS 50

enum outcome { REFUSED, CONNECTED, QUEUE_FULL };

/* A connection that the agent has not accepted yet. */
static struct dial {
    in_port_t source_port;
    unsigned port, caller_port;
    char caller_ip[IP_SIZE], own_ip[IP_SIZE];
    struct dial *next;
} *dials;

/* Writes an address of this family. False if it has no such form. */
static bool parse(const char *ip, unsigned port, int family, union address *address) {
    char text[IP_SIZE + 8];
    *address = (union address){.v4 = {family, htons(port), {0}, {0}}};
    if (family == AF_INET) return inet_pton(AF_INET, ip, &address->v4.sin_addr) == 1;
    snprintf(text, sizeof text, "%s%.*s", strchr(ip, ':') ? "" : "::ffff:", (int)strcspn(ip, "%"), ip);
    return inet_pton(AF_INET6, text, &address->v6.sin6_addr) == 1;
}

/* It must not wait for room in the agent's queue, since the agent's next call may wait for us. */
static enum outcome try_address(unsigned id, const char *ip, struct dial *dial) {
    union address address;
    char label[16];
    int family = strchr(ip, ':') ? AF_INET6 : AF_INET;
    if (!parse(ip, dial->port, family, &address)) return REFUSED;
    struct pollfd end = {socket(family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), POLLOUT, 0};
    enum outcome outcome = REFUSED;
    if (!connect(end.fd, &address.any, sizeof address.v6) || errno == EINPROGRESS)
        outcome = !poll(&end, 1, HANDSHAKE_MS) ? QUEUE_FULL : end.revents & POLLERR ? REFUSED : CONNECTED;
    if (outcome == CONNECTED) {
        getsockname(end.fd, &address.any, &(socklen_t){sizeof address.v6});
        dial->source_port = address.v4.sin_port;
        send_descriptor(proxy_socket, end.fd, label, snprintf(label, sizeof label, "%u", id));
    }
    close(end.fd);
    return outcome;
}

void dial_as_caller(unsigned id, unsigned port, const char *data) {
    struct dial *dial = malloc(sizeof *dial);
    if (!dial) die("calling the agent");
    *dial = (struct dial){.port = port, .next = dials};
    sscanf(data, "%63s %u %63s", dial->caller_ip, &dial->caller_port, dial->own_ip);
    /* A sandbox has only loopback, and a server on "localhost" may have taken ::1 alone. */
    const char *ips[] = {strncmp(dial->own_ip, "127.", 4) && strcmp(dial->own_ip, "::1") ? "" : dial->own_ip,
                         "127.0.0.1", "::1"};
    enum outcome outcome = REFUSED;
    for (int index = 0; index < 3 && outcome == REFUSED; index++) outcome = try_address(id, ips[index], dial);
    if (outcome == CONNECTED) dials = dial;
    else free(dial);
    tell(NULL, 0, "called %d", outcome);
}

bool has_dialled(void) { return dials; }

bool recognise_dial(int accepted) {
    struct addresses real = {0}, shown;
    getsockname(accepted, &real.own.any, &(socklen_t){sizeof real.own.v6});
    if (!peer_of(accepted, &real.peer)) return false;
    for (struct dial **link = &dials, *dial; (dial = *link); link = &dial->next) {
        if (dial->source_port != real.peer.v4.sin_port || dial->port != ntohs(real.own.v4.sin_port)) continue;
        int family = real.own.any.sa_family, reuses = 0;
        /* Such a server cannot bind its port again while a closed connection lingers there. */
        getsockopt(accepted, SOL_SOCKET, SO_REUSEADDR, &reuses, &(socklen_t){sizeof reuses});
        if (!reuses) has_lasting_state = true;
        bool is_known = parse(dial->caller_ip, dial->caller_port, family, &shown.peer) &&
                        parse(dial->own_ip, dial->port, family, &shown.own);
        if (is_known) show_addresses(accepted, &shown);
        *link = dial->next;
        return free(dial), is_known;
    }
    return false;
}

void forget_dials(void) {
    for (struct dial *next; dials; dials = next) next = dials->next, free(dials);
}
