/* Memory that the init shares with every process that loads the preload library. */
#pragma once
#include <stdint.h>

#define SANDBOX_DIR "/.sandbox"
#define SHARED_PAGE_PATH "/dev/shm/.replay-page"
#define CA_BUNDLE_PATH SANDBOX_DIR "/run/ca.pem"

#define SECOND 1000000000LL
#define MILLISECOND 1000000LL
#define NEVER INT64_MAX
#define THREAD_SLOTS 65536
#define ALARM_SLOTS 256
#define PROGRAM_SLOTS 1024

/* A kernel timer. It runs in real time, so the clock must not be skipped past it. */
struct alarm {
    int64_t pid, due, real_due;
};

/* All deadlines are on the agent's monotonic clock, in nanoseconds. */
struct shared_page {
    uint32_t clock_pinned, entropy_pinned;
    uint32_t skips;              /* a futex that sleepers wait on */
    uint32_t unplaced_streams;   /* entropy streams handed to threads of unknown descent */
    uint32_t seed[8];
    int64_t skipped;             /* added to every clock */
    int64_t wall_offset;         /* added to the wall clock too */
    uint32_t program_starts[PROGRAM_SLOTS];
    struct alarm alarms[ALARM_SLOTS];
    uint32_t tasks[THREAD_SLOTS];    /* by thread id: the asyncio task that last connected */
    int64_t deadlines[THREAD_SLOTS]; /* by thread id; 0 outside a timed wait */
};
