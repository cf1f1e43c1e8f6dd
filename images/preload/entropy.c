/* Random bytes that depend on the run's seed and on who asks, never on scheduling.
 *
 * Each thread has its own ChaCha20 key, derived from that of the thread that made it. Draws are
 * counted by size, so that an extra draw of one size leaves the others as they were. Stored traces
 * depend on every detail of this: a change here needs a new entropy scheme in the trace format. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "preload.h"

#define SIZE_CLASSES 61

enum purpose { PROGRAM = 1, THREAD, FORK, UNPLACED, DRAW, OUTPUT, RESTART };

struct key {
    uint32_t words[8];
};

static __thread struct stream {
    struct key key;
    pid_t process;
    uint64_t threads, forks, draws[SIZE_CLASSES];
} stream;

static struct stream marked;
static uint32_t own_name;

#define ROTATE(value, bits) ((value) << (bits) | (value) >> (32 - (bits)))
#define MIX(a, b, d, bits) x[a] += x[b], x[d] = ROTATE(x[d] ^ x[a], bits)
#define QUARTER(a, b, c, d) MIX(a, b, d, 16), MIX(c, d, b, 12), MIX(a, b, d, 8), MIX(c, d, b, 7)

static struct key derive(struct key key, enum purpose purpose, uint32_t label, uint64_t count) {
    uint32_t input[16] = {0x61707865, 0x3320646e, 0x79622d32, 0x6b206574}, x[16];
    for (int word = 0; word < 8; word++) input[4 + word] = key.words[word];
    input[12] = purpose, input[13] = label, input[14] = count, input[15] = count >> 32;
    for (int word = 0; word < 16; word++) x[word] = input[word];
    for (int round = 0; round < 10; round++) {
        QUARTER(0, 4, 8, 12), QUARTER(1, 5, 9, 13), QUARTER(2, 6, 10, 14), QUARTER(3, 7, 11, 15);
        QUARTER(0, 5, 10, 15), QUARTER(1, 6, 11, 12), QUARTER(2, 7, 8, 13), QUARTER(3, 4, 9, 14);
    }
    for (int word = 0; word < 8; word++) key.words[word] = x[word] + input[word];
    return key;
}

static struct key from_seed(enum purpose purpose, uint32_t label, uint32_t *counter) {
    struct key seed;
    memcpy(&seed, shared()->seed, sizeof seed);
    return derive(seed, purpose, label, __atomic_fetch_add(counter, 1, __ATOMIC_SEQ_CST));
}

static struct key program_key(void) {
    return from_seed(PROGRAM, own_name, &shared()->program_starts[own_name % PROGRAM_SLOTS]);
}

static void adopt(struct key key) { stream = (struct stream){.key = key, .process = getpid()}; }

/* A thread or process that was made behind our back must still not repeat another's bytes. */
static struct stream *own_stream(void) {
    if (stream.process != getpid()) adopt(from_seed(UNPLACED, 0, &shared()->unplaced_streams));
    return &stream;
}

static uint32_t hash_name(uint32_t hash, const char *path) {
    const char *slash = strrchr(path, '/');
    for (const char *next = slash ? slash + 1 : path; *next; next++)
        hash = (hash ^ (unsigned char)*next) * 16777619;
    return hash;
}

/* A process is known by its program and script. Other arguments may hold secrets or random names. */
void name_process(int count, char **arguments) {
    if (!shared()->entropy_pinned) return;
    int saved = errno;
    uint32_t name = count > 0 ? hash_name(2166136261, arguments[0]) : 0;
    if (count > 2 && !strcmp(arguments[1], "-m")) name = hash_name(name, arguments[2]);
    else if (count > 1 && arguments[1][0] != '/' && !access(arguments[1], F_OK))
        name = hash_name(name, arguments[1]);
    own_name = name;
    adopt(program_key());
    errno = saved;
}

EXPORT void replay_mark_draws(void) { marked = *own_stream(); }

EXPORT uint64_t *replay_draw_counts(void) { return own_stream()->draws; }

EXPORT void replay_rewind_draws(bool to_start) {
    if (to_start) adopt(marked.key);
    else stream = marked, stream.process = getpid();
}

void resume_draws(void) {
    marked.key = program_key();
    replay_rewind_draws(false);
}

void draw_entropy(void *buffer, size_t size) {
    struct stream *own = own_stream();
    struct key draw = derive(own->key, DRAW, size, own->draws[size % SIZE_CLASSES]++);
    for (size_t done = 0; done < size; done += sizeof draw) {
        struct key block = derive(draw, OUTPUT, 0, done);
        memcpy((char *)buffer + done, &block, size - done < sizeof block ? size - done : sizeof block);
    }
}

void start_new_draws(void) { adopt(derive(own_stream()->key, RESTART, 0, 0)); }

EXPORT ssize_t getrandom(void *buffer, size_t size, unsigned flags) {
    return syscall(SYS_getrandom, buffer, size, (long)flags);
}

EXPORT int getentropy(void *buffer, size_t size) {
    if (size > 256) return errno = EIO, -1;
    return getrandom(buffer, size, 0) < 0 ? -1 : 0;
}

EXPORT pid_t fork(void) {
    if (!shared()->entropy_pinned) return REAL(fork)();
    struct stream *own = own_stream();
    struct key key = derive(own->key, FORK, 0, own->forks++);
    pid_t child = REAL(fork)();
    if (!child) adopt(key);
    return child;
}

struct thread_start {
    void *(*run)(void *), *argument;
    struct key key;
};

static void *start_thread(void *allocated) {
    struct thread_start start = *(struct thread_start *)allocated;
    adopt(start.key);
    free(allocated);
    return start.run(start.argument);
}

EXPORT int pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *),
                          void *argument) {
    struct thread_start *start = shared()->entropy_pinned ? malloc(sizeof *start) : NULL;
    if (!start) return REAL(pthread_create)(thread, attributes, run, argument);
    struct stream *own = own_stream();
    *start = (struct thread_start){run, argument, derive(own->key, THREAD, 0, own->threads++)};
    int error = REAL(pthread_create)(thread, attributes, start_thread, start);
    if (error) free(start);
    return error;
}
