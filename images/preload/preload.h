/* Loaded into every dynamically linked process of a run. It pins the clock in a replay and
 * entropy in every run. It is an aid to reproduction and no part of the confinement. */
#pragma once
#include <errno.h>
#include <stdbool.h>
#include <stddef.h>
#include <time.h>
#include <sys/types.h>

#include "observations.h"
#include "programs.h"

#define EXPORT __attribute__((visibility("default")))

/* The C library's own function of this name. */
#define REAL(name)                                             \
    ({                                                         \
        static __typeof__(&name) found;                        \
        if (!found) found = find_real(#name);                  \
        found;                                                 \
    })

void *find_real(const char *name);
/* Never NULL: outside a sandbox it is a page on which nothing is pinned. */
struct shared_page *shared(void);
bool is_in_a_run(void);
/* Whether the path lies among programs and libraries, so that the init need not hear of a look at it. */
bool is_quiet(const char *path);
/* Each run has its own page. The next use maps the one that is there then. */
void forget_page(void);
long raw_syscall(long number, long a, long b, long c, long d, long e, long f);

/* A thread that is aside uses up none of the agent's readings and draws, and waits in real time. */
enum aside { NOT_ASIDE, IN_DEBUGGER, DEBUGGERS_OWN };
extern __thread enum aside aside;

int64_t nanoseconds(const struct timespec *time);
struct timespec timespec_of(int64_t nanoseconds);
int64_t real_time(clockid_t clock);
int64_t clock_offset(clockid_t clock);
/* Deadlines are on the agent's monotonic clock. */
int64_t deadline_after(int64_t duration);
int64_t deadline_at(clockid_t clock, const struct timespec *time);

/* How long a wait until `time` was meant to be. It does not depend on the machine's load. */
int64_t duration_until(clockid_t clock, const struct timespec *time);
/* Notes a timed wait that has run out. */
void count_wait(int64_t duration, bool is_a_sleep);
/* Whether the thread has found a child still running since its last such wait. */
extern __thread bool has_polled;
void prepare_waits(void);
/* The thread is about to read this clock at a point where it did not in the recording. */
void leave_recorded_readings(clockid_t clock);
void forget_readings(void);

struct descent {
    uint64_t lineage; /* 0 for a thread that was made behind our back */
    uint64_t threads, forks, spawns;
    bool is_main;
};
extern __thread struct descent descent;
extern struct identity own_identity;
extern bool is_named;
void name_process(int count, char **arguments);
void take_identity(void);

/* grpc.c */
/* Python has opened a file of grpcio. */
extern bool has_grpc;
void look_for_grpc_call(clockid_t clock);

/* threads.c */
void prepare_threads(void);
void begin_thread(struct releases releases);
struct releases release_by_this_thread(void);
/* Lets the init see which asyncio task this thread runs. The caller holds the interpreter's lock. */
void publish_tasks(void);

/* From scheme 2, also what programs make of the time, process ids and addresses. */
bool pins_all_entropy(void);
void pin_runtimes(void);
struct timeval;
/* True if it is bash that asks, for the seed of $RANDOM, and `time` now gives a pinned one. */
bool seed_bash(const void *caller, struct timeval *time);
struct key program_key(void);
/* For the next thread or fork that this thread makes. */
struct key next_key(enum purpose kind);
void adopt_key(struct key key);
/* The hooks ask for this with an empty getrandom() that has these flags. */
#define NEW_ENTROPY_STREAM 0x5252
void start_new_draws(void);
/* In a template's child: goes on from the marked draws, with the key that this run's seed gives. */
void resume_draws(void);
void draw_entropy(void *buffer, size_t size);
uint64_t draw_name(uint32_t kind);
long wait_on_futex(long address, long operation, long value, const struct timespec *timeout, long mask);

/* datagrams.c */
void prepare_datagrams(void);
void note_if_datagrams(int descriptor);
/* Whether this process has connected that descriptor over UDP. */
bool takes_datagrams(int descriptor);
struct msghdr;
ssize_t send_message(int descriptor, const struct msghdr *message, int flags);
ssize_t send_datagram(int descriptor, const void *data, size_t size, int flags);
