/* What the preload library asks of the init about the network. A request is a sendto() on a
 * descriptor that cannot exist, so it fails harmlessly where no init listens. */
#pragma once
#include <stdint.h>

#define REQUEST_DESCRIPTOR (-0x5252)
#define HOOKS_HOST "hooks.replay.invalid"
/* Where a watched agent finds that host. A sandbox gives it an address as it does any name. */
#define HOOKS_ADDRESS "127.77.255.254"
/* What OpenSSL would call the proxy's main CA in a folder of roots. No such file exists. */
#define MAIN_CA_NAME "/e7ffe489.0"
#define MAIN_CA_PATH "/etc/ssl/certs" MAIN_CA_NAME
/* The file in the run folder from which Chromium takes that CA. */
#define POLICY_NAME "replay-runner.json"
#define LONGEST_LOOKUP 2048
/* In the shared page's `tasks`: the thread is inside the C library's resolver. */
#define IN_LOOKUP UINT32_MAX
/* There too: the thread is inside an accept() whose result the preload library will report. */
#define IN_ACCEPT (UINT32_MAX - 1)

/* It goes in place of sendto()'s flags. */
enum network_request {
    /* Returns 1 in a recording on the host. */
    ASK_IF_WATCHED,
    /* The data is a name, then its addresses or the word `unknown` or `failed`, parted by spaces. */
    REPORT_LOOKUP,
    /* These return a socket. It takes a CA file's text, and gives back what to append to it. */
    ASK_FOR_STAND_INS,
    ASK_FOR_STAND_INS_AND_PUBLIC,
    /* Returns a socket over which to send a descriptor that accept() gave, or -1 if it is not wanted. */
    ASK_FOR_HANDOVER,
    /* That descriptor goes in place of the size. Returns 1 if getpeername() now gives another address. */
    REPORT_ACCEPTED,
    /* Before a bind() of port 0. The size is an `address_kind`. Returns the port to try first, or 0. */
    ASK_FOR_PORT,
    /* After it. The size is the port, plus 65536 times that kind. */
    REPORT_PORT,
    /* The data is a `question`. Returns the size of the runner's answer, once that has come. */
    ASK_RUNNER,
};

/* What a Python thread is doing. The runner knows these letters. */
enum source_kind {
    CONNECTS = 'C', SENDS = 'S', PRINTS = 'P', OPENS = 'O', FAILED_TO_OPEN = 'F',
    EXECUTES_PROGRAM = 'X', SPAWNED = 'W', RUNS_SHELL = 'H', PRINTS_TRACEBACK = 'T', WRITES_MCP = 'M', CALLS_GRPC = 'G'
};

/* It is sent by write() on the same descriptor. A program whose own filter forbids sendto() may still print. */
struct source_report {
    uint64_t thread_state, code_type;
    uint64_t data, size; /* of a message of MCP */
    int32_t version, kind;
    int32_t number; /* a descriptor, or the child that was spawned */
};

#define NEEDS_NO_ANSWER -2 /* in the place of a question's descriptor */

struct question {
    uint64_t text, size, answer, room;
    int32_t descriptor; /* the stream or connection that it is about, or -1 */
};

enum address_kind { ANY_ADDRESS, ONE_IPV4_ADDRESS, ONE_IPV6_ADDRESS, ADDRESS_KINDS };
