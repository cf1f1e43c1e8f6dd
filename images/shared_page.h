/* Memory that the init shares with every process that loads the preload library. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define SANDBOX_DIR "/.sandbox"
#define SHARED_PAGE_PATH SANDBOX_DIR "/page" /* the init answers its opening */
#define CA_BUNDLE_PATH SANDBOX_DIR "/run/ca.pem"

#define SECOND 1000000000LL
#define MILLISECOND 1000000LL
#define NEVER INT64_MAX
#define DEBUGGERS_THREAD -1 /* in the place of a deadline: the thread is not the agent's */
#define THREAD_SLOTS 65536
#define ALARM_SLOTS 256
#define PROGRAM_SLOTS 1024
#define MOST_PROGRAMS 16384
#define MOST_CHUNKS 32768
#define CHUNK_READINGS 7
#define MOST_QUIET_FOLDERS 64
#define MOST_OBSERVED 32768
#define SERIES_SLOTS (2 * MOST_CHUNKS)

/* The flags of an empty getrandom(), by which a Go program asks to be treated as a static one. */
#define BYPASSES_LIBC 0x5253

/* In the place of a folder's descriptor, which an absolute path does not need, it has a stat() go unwatched. */
#define UNWATCHED_FOLDER (-0x5253)

#define EMPTY_TEXT_HASH 14695981039346656037u
static inline uint64_t hash_byte(uint64_t hash, char byte) { return (hash ^ (unsigned char)byte) * 1099511628211; }

/* A kernel timer. It runs in real time, so the clock must not be skipped past it. */
struct alarm {
    int64_t pid, due, real_due;
};

/* One start of a program. Traces store this and the next two structures as they are. */
struct program {
    uint32_t name, ordinal;     /* together they are its identity, in a recording and its replays */
    uint32_t arguments, origin; /* digests, by which a replay tells starts of one name apart */
    uint32_t is_paced;          /* the runner moves its clock, so its readings are not given back */
    uint32_t is_claimed;
};

struct reading {
    int64_t time;
    uint32_t own_waits, all_waits; /* milliseconds of timed waits that had run out by then */
};

/* A series is what one thread read from one clock. It is kept as a chain of chunks. */
struct chunk {
    uint64_t series;
    uint32_t next, used; /* chunks are numbered from 1 */
    struct reading readings[CHUNK_READINGS];
};

struct run_log {
    uint32_t program_count, chunk_count; /* they go on counting when the log is full */
    struct program programs[MOST_PROGRAMS];
    struct chunk chunks[MOST_CHUNKS];
};

/* A reading that was given back, and what the clock really said then. */
struct mark {
    struct reading recorded, live;
    int64_t skipped;
};

struct known_process {
    uint32_t pid;
    uint32_t program; /* its place in the run's own log, from 1 */
    uint32_t origin;
};

/* That a thread let another run. `at` is on the real monotonic clock, and `context` tells its tasks apart. */
struct release {
    int64_t at;
    uint64_t context;
    int32_t thread;
};

/* A request to the init: the caller has waited since then for that thread, which changed a file meanwhile. */
struct awaited_write {
    int64_t since, thread;
};

/* The start of Python's context object. */
struct python_context {
    uint64_t head[2], outer, variables, weak_references;
    int32_t is_entered;
};

struct known_thread {
    uint64_t context_at; /* if it runs asyncio tasks, the address at which Python holds the running one's context */
    uint64_t loop_context; /* the one from which its event loop enters them */
    uint32_t connection;   /* the number of the last one that it was given */
    int64_t wrote_at;    /* when it last changed a file */
    struct releases {
        struct release last, before; /* `before` had let the thread of `last` run */
    } releases;
};

/* Times are in milliseconds, and count from `start` on the run's wall clock. Traces store the head and
 * the used part of each list as they are. */
struct observations {
    struct observations_head {
        int64_t start;
        uint32_t wait_count, reading_count, draw_count, short_wait_count; /* they go on counting when a list is full */
    } head;
    int32_t last_reading;
    struct wait {
        int32_t ended, length;
        int32_t process; /* with the marks of observations.h; negative unless it was the main thread that waited */
    } waits[MOST_OBSERVED];
    int32_t readings[MOST_OBSERVED];
    uint32_t draws[MOST_OBSERVED];
};

#define SEND_SLOTS 256
#define SENDER_SLOTS 1024
#define FILE_SLOTS 4096

enum send_state { FREE_SLOT, BEING_WRITTEN, WRITTEN };

/* The lines that are about to connect or send, as the preload library notes them. engine/send_log.py reads up to `sends`. */
struct send_log {
    uint64_t is_read; /* the runner sets it */
    uint8_t states[SEND_SLOTS];
    struct send {
        int64_t at;
        uint64_t context;
        uint32_t thread, connection /* 0 as the thread connects */, line, is_new_sender;
        char file[480];
    } sends[SEND_SLOTS];
    uint64_t files[FILE_SLOTS]; /* hashes of those that the init has judged; the lowest bit is set for the agent's own */
    struct sender {
        uint32_t connection, thread;
        uint64_t context;
    } senders[SENDER_SLOTS]; /* by connection: the last of which the runner was told */
    bool has_worker_sent;
};

/* All deadlines are on the agent's monotonic clock, in nanoseconds. */
struct shared_page {
    uint32_t clock_pinned, entropy_pinned;
    uint32_t entropy_scheme;
    uint32_t skips;              /* a futex that sleepers wait on */
    uint32_t unplaced_streams;   /* entropy streams handed to threads of unknown descent */
    uint32_t all_waits;
    uint32_t has_agent;          /* its first program has taken an identity */
    uint32_t has_other_code;     /* the project's files are not the recording's */
    uint32_t has_guest;          /* Python is to run code of the runner's before the agent's */
    uint32_t seed[8];
    int64_t skipped;             /* added to every clock */
    int64_t wall_offset;         /* added to the wall clock too */
    int64_t stopped_at;          /* while a debugger has stopped the clocks, the monotonic one's time */
    struct mark wall_mark;       /* the last one of any process */
    uint64_t quiet_folders[MOST_QUIET_FOLDERS]; /* hashes of some whose use the init ignores; 0 ends them */
    uint32_t program_starts[PROGRAM_SLOTS];
    struct alarm alarms[ALARM_SLOTS];
    uint32_t thread_numbers[THREAD_SLOTS]; /* by thread id: its turn among its process's threads */
    uint32_t tasks[THREAD_SLOTS];    /* by thread id: the asyncio task that last connected */
    int64_t deadlines[THREAD_SLOTS]; /* by thread id; 0 outside a timed wait */
    struct known_thread threads[THREAD_SLOTS];    /* by thread id */
    struct known_process processes[THREAD_SLOTS]; /* by process id */
    uint32_t first_chunks[SERIES_SLOTS];    /* a hash table of the recorded series */
    struct run_log recorded, own;
    struct observations observations;
    struct send_log sends;
};
