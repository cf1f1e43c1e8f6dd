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
    char host[NAME_SIZE];
    unsigned port;
    bool loopback;
};

bool read_address(const struct seccomp_notif *call, int argument, union address *address);
bool describe(const union address *address, struct destination *to);
bool agent_listens_on(unsigned port);
void mark_listening(bool ports[65536]);
bool block_host_socket(const struct seccomp_notif *call, const union address *address);
void report_blocked(pid_t thread, const char *protocol, const char *where, unsigned port);
