/* Where a call of the agent's is addressed. */
#pragma once
#include <sys/un.h>

#include "init.h"

union address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
    struct sockaddr_un local;
    char terminated[sizeof(struct sockaddr_un) + 1];
};

struct destination {
    /* A name where the address stands for one, `unix:` and a path for a Unix socket, or else `ip`. */
    char host[NAME_SIZE + 8];
    /* What was dialled: an IP address, a socket's absolute path, or `@` and its abstract name. */
    char ip[NAME_SIZE];
    unsigned port;
    bool loopback;
};

bool read_address(const struct seccomp_notif *call, int argument, union address *address);
bool read_address_at(pid_t thread, uint64_t place, size_t size, union address *address);
bool describe(const union address *address, struct destination *to);
bool describe_local(pid_t thread, const union address *address, struct destination *to);
/* The two addresses of `localhost` have the same one. */
uint64_t hash_destination(const struct destination *to);
/* Whether the thread is in our namespace of this kind. */
bool shares_our(pid_t thread, const char *kind);
ino_t inode_of(pid_t thread, int descriptor);
/* Whether the kernel's name for the protocol of the call's socket has this in it. */
bool has_protocol(const struct seccomp_notif *call, const char *part);
int dial_loopback(int family, in_port_t port, int type);
bool agent_listens_on(unsigned port);
void mark_listening(bool ports[65536]);
bool block_host_socket(const struct seccomp_notif *call, const union address *address);
void report_blocked(pid_t thread, const char *protocol, const char *where, unsigned port);
/* For traffic that goes ahead although a trace cannot hold it. */
void report_passed(pid_t thread, const char *protocol, const struct destination *to);
