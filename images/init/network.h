/* What the files of the init's network part share. */
#pragma once
#include "destination.h"
#include "network_requests.h"

#define UNIX_PREFIX "unix:"

/* network.c */
/* Whether the replay's recording used this Unix socket or sent datagrams there. */
bool was_recorded(const struct destination *to);
bool is_in_lookup(pid_t thread);
/* Whether its program was started with this. */
bool has_variable(pid_t thread, const char *name, const char *value);

/* connect.c */
/* The runner is asked about a connection whose ends `local_sockets.c` holds. False if it cannot be. */
bool offer_local_socket(pid_t thread, const struct destination *to, const char *relay, void *held);
/* Puts this socket in the place of the one that the call names, and closes it. */
void swap_socket(const struct seccomp_notif *call, int end);
/* The flags of the descriptor that the call names. */
int flags_of(const struct seccomp_notif *call);

/* listeners.c: the sockets of a watched agent's own processes. */
void note_listener(const struct seccomp_notif *call);
bool is_own_listener(const struct destination *to);
bool is_own_local_socket(const char *name);
bool is_own_datagram_port(const struct destination *to);
/* Whether the address is one of this machine's. */
bool is_local(const struct destination *to);

/* own_clients.c */
/* The run is about to connect to a port of its own. */
void note_own_connect(pid_t thread, int descriptor, unsigned port);
bool peer_of(int socket, union address *peer);
/* Whether this accepted socket's other end is one of the run's. Ask once for each. */
bool is_own_client(int accepted);
/* An accept() goes ahead whose result we will not see. */
void note_unseen_accept(const struct seccomp_notif *call);
/* Whether such calls took more connections at this port than the run made to it. */
bool had_unseen_callers(unsigned port);

/* datagrams.c */
/* True if it has answered the call. */
bool on_send(const struct seccomp_notif *call);
void on_datagram_connect(const struct seccomp_notif *call, int family, const struct destination *to);
void forget_datagrams(void);

/* local_sockets.c */
extern int unsorted_sockets;
void watch_local_socket(const struct seccomp_notif *call, const union address *address);
void sort_local_sockets(void);
/* With no label the connection goes straight to its server, and else to the proxy. */
void settle_local_socket(void *held, const char *label);
void release_local_sockets(void);

/* bundles.c */
int open_stand_in_channel(bool with_public);
/* True if it has answered an open() of a CA bundle or of /etc/hosts. */
bool answer_own_resolver_or_tls(const struct seccomp_notif *call);

/* dns.c */
void set_address(unsigned index, const char *address);
