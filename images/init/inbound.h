/* What the files share that deal with an agent's callers: processes outside the run that connect to it. */
#pragma once
#include "network.h"

/* A connection's two addresses, as the agent is to see them. */
struct addresses {
    union address own, peer;
};

/* inbound_addresses.c */
/* From now on, getsockname() and getpeername() give these for the socket. Returns a handle. */
struct shown *show_addresses(int socket, const struct addresses *addresses);
/* The connection is over, though the agent may hold its socket a little longer. */
void retire_addresses(struct shown *shown);
/* Writes an address where the call's second and third arguments ask for one. */
bool give_address(const struct seccomp_notif *call, const union address *address, socklen_t size);
/* True if it has answered a getsockname() or a getpeername(). */
bool answer_address(const struct seccomp_notif *call);
void forget_addresses(void);

/* inbound_relay.c */
extern int relay_events;
/* Returns the socket that the agent gets in place of this one, which is taken over; or else -1. */
int start_relay(pid_t thread, int accepted);
void tend_relays(void);
/* Reports all that the agent has written, also what a slow caller is not ready for. */
void drain_relays(void);

/* inbound_dials.c */
/* The data is the caller's address and port and the agent's address, parted by spaces. */
void dial_as_caller(unsigned id, unsigned port, const char *data);
bool has_dialled(void);
/* True if this accepted socket is the other end of such a connection, and now shows its addresses. */
bool recognise_dial(int accepted);
void forget_dials(void);

/* chosen_ports.c */
void keep_port(unsigned turn, unsigned port);
/* Counts a bind of port 0, and returns the port that it is to get, or 0 for any. */
unsigned next_port(unsigned kind);
void report_port(unsigned kind, unsigned port);
void forget_ports(void);
