/* Tells the connections that a watched run makes to its own servers from those of other processes. */
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "files.h"
#include "network.h"

#define LISTENING 0x0A

/* A line of the kernel's table of TCP sockets. */
struct row {
    unsigned port, peer_port, state, queued;
    unsigned long inode;
};

static struct set clients;
/* By port: the run's connections that nobody was seen to accept, and the accepts that went unseen. */
static int unclaimed[65536], unseen[65536];
static bool is_called_by_run[65536], has_blocked[65536];

/* Finds a socket by its inode, or with none by its ports. A closed socket's row has no inode. */
static bool find_row(struct row wanted, struct row *row) {
    char line[256];
    bool is_found = false;
    for (const char **path = (const char *[]){"/proc/net/tcp", "/proc/net/tcp6", NULL}; *path && !is_found; path++) {
        FILE *table = fopen(*path, "re");
        while (table && !is_found && fgets(line, sizeof line, table))
            is_found = sscanf(line, "%*d: %*[0-9A-F]:%x %*[0-9A-F]:%x %x %*x:%x %*s %*s %*s %*s %lu", &row->port,
                              &row->peer_port, &row->state, &row->queued, &row->inode) == 5 &&
                       (wanted.inode ? row->inode == wanted.inode
                                     : row->inode && row->port == wanted.port && row->peer_port == wanted.peer_port);
        if (table) fclose(table);
    }
    return is_found;
}

void note_own_connect(pid_t thread, int descriptor, unsigned port) {
    if (is_watching && set_add(&clients, hash_text(inode_of(thread, descriptor), "socket")))
        unclaimed[port]++, is_called_by_run[port] = true;
}

/* Unlike getpeername(), this works after the peer has reset the connection. */
bool peer_of(int socket, union address *peer) {
    int family = 0;
    getsockopt(socket, SOL_SOCKET, SO_DOMAIN, &family, &(socklen_t){sizeof family});
    socklen_t size = family == AF_INET ? sizeof peer->v4 : sizeof peer->v6;
    return (family == AF_INET || family == AF_INET6) && !getsockopt(socket, SOL_SOCKET, SO_PEERNAME, peer, &size);
}

/* Of a process that has ended nothing can be found out. Callers wait for replies, so it was ours. */
static bool is_own_process(int accepted) {
    struct ucred peer = {0};
    pid_t parent;
    getsockopt(accepted, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer});
    /* The second look is for one whose parent has just ended, and that is on its way to us. */
    return peer.pid && (peer.pid == getpid() || is_agents(peer.pid) || is_agents(peer.pid) ||
                        !lineage(peer.pid, &parent, &(long long){0}));
}

bool is_own_client(int accepted) {
    union address own = {0}, peer;
    struct destination from;
    struct row row;
    getsockname(accepted, &own.any, &(socklen_t){sizeof own.local});
    if (own.any.sa_family == AF_UNIX) return is_own_process(accepted);
    unsigned port = ntohs(own.v4.sin_port);
    if (!is_called_by_run[port] || !peer_of(accepted, &peer) || !describe(&peer, &from) || !is_local(&from))
        return false;
    /* A client that has closed already is taken for one of ours, if one is still expected. */
    bool is_open = find_row((struct row){.port = from.port, .peer_port = port}, &row);
    bool is_own = is_open ? set_has(&clients, hash_text(row.inode, "socket")) : unclaimed[port];
    unclaimed[port] -= is_own && unclaimed[port];
    return is_own;
}

void note_unseen_accept(const struct seccomp_notif *call) {
    struct row row, wanted = {.inode = inode_of(call->pid, call->data.args[0])};
    if (!has_protocol(call, "TCP") || !find_row(wanted, &row) || row.state != LISTENING) return;
    bool blocks = !(flags_of(call) & O_NONBLOCK);
    unseen[row.port] += blocks || row.queued, has_blocked[row.port] |= blocks;
}

/* The last of the calls that block may have got nothing. */
bool had_unseen_callers(unsigned port) { return unseen[port] - has_blocked[port] > unclaimed[port]; }
