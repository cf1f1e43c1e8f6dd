/* Gives a replayed agent that binds port 0 the port at which its recorded callers reached it.
 *
 * Such binds are counted apart for each kind of address. Libraries bind ::1 as they are imported, to
 * try IPv6, and a warm replay has done that ahead. */
#include "inbound.h"

#define MOST_PORTS 256

static unsigned counts[ADDRESS_KINDS], port_count;
static struct { unsigned turn, port; } ports[MOST_PORTS];

static unsigned turn_of(unsigned kind) { return counts[kind] * ADDRESS_KINDS + kind; }

void keep_port(unsigned turn, unsigned port) {
    if (port_count < MOST_PORTS) ports[port_count].turn = turn, ports[port_count++].port = port;
}

unsigned next_port(unsigned kind) {
    counts[kind %= ADDRESS_KINDS]++;
    for (unsigned index = 0; index < port_count; index++)
        if (ports[index].turn == turn_of(kind)) return ports[index].port;
    return 0;
}

void report_port(unsigned kind, unsigned port) {
    if (is_watching && !is_passing) tell(NULL, 0, "port-chosen %u %u", turn_of(kind % ADDRESS_KINDS), port);
}

void forget_ports(void) { memset(counts, 0, sizeof counts), port_count = 0; }
