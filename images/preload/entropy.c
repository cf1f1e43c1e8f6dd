/* Random bytes that depend on the run's seed and on who asks, never on scheduling.
 *
 * Each thread has its own ChaCha20 key, derived from that of the thread that made it. Draws are
 * counted by size, so that an extra draw of one size leaves the others as they were. Stored traces
 * depend on every detail of this: a change here needs a new entropy scheme in the trace format. */
#include <sys/random.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "preload.h"

#define NAME_CLASSES 31

static __thread struct stream {
    struct key key;
    pid_t process;
    uint64_t threads, forks, draws[SIZE_CLASSES], names[NAME_CLASSES];
} stream;

static struct stream marked, *first_thread;

bool pins_all_entropy(void) { return shared()->entropy_pinned && shared()->entropy_scheme >= 2; }

struct key program_key(void) {
    return derive(key_of(shared()->seed), PROGRAM, own_identity.name, own_identity.ordinal);
}

void adopt_key(struct key key) {
    stream = (struct stream){.key = key, .process = getpid()};
    if (raw_syscall(SYS_gettid, 0, 0, 0, 0, 0, 0) == stream.process) first_thread = &stream;
}

/* A thread or process that was made behind our back must still not repeat another's bytes. */
static struct stream *own_stream(void) {
    if (stream.process != getpid())
        adopt_key(derive(key_of(shared()->seed), UNPLACED, 0,
                         __atomic_fetch_add(&shared()->unplaced_streams, 1, __ATOMIC_SEQ_CST)));
    return &stream;
}

struct key next_key(enum purpose kind) {
    struct stream *own = own_stream();
    return derive(own->key, kind, 0, kind == FORK ? own->forks++ : own->threads++);
}

EXPORT void replay_mark_draws(void) { marked = *own_stream(); }

EXPORT uint64_t *replay_draw_counts(void) { return own_stream()->draws; }

EXPORT void replay_rewind_draws(bool to_start) {
    if (to_start) adopt_key(marked.key);
    else stream = marked, stream.process = getpid();
}

void resume_draws(void) {
    marked.key = program_key();
    replay_rewind_draws(false);
}

void draw_entropy(void *buffer, size_t size) {
    if (aside) return (void)raw_syscall(SYS_getrandom, (long)buffer, size, 0, 0, 0, 0);
    struct stream *own = own_stream();
    expand(derive(own->key, DRAW, size, own->draws[size % SIZE_CLASSES]++), 0, buffer, size);
    observe_draw(&shared()->observations, buffer, size);
}

/* Counted for the whole process, since Node and Tokio give the job to whichever thread is free. */
uint64_t draw_name(uint32_t kind) {
    struct stream *own = own_stream();
    if (first_thread && first_thread->process == own->process) own = first_thread;
    uint64_t count = __atomic_fetch_add(&own->names[kind % NAME_CLASSES], 1, __ATOMIC_SEQ_CST);
    struct key drawn = derive(own->key, NAME, kind, count);
    return (uint64_t)drawn.words[0] << 32 | drawn.words[1];
}

void start_new_draws(void) { adopt_key(derive(own_stream()->key, RESTART, 0, 0)); }

EXPORT ssize_t getrandom(void *buffer, size_t size, unsigned flags) {
    return syscall(SYS_getrandom, buffer, size, (long)flags);
}

EXPORT int getentropy(void *buffer, size_t size) {
    if (size > 256) return errno = EIO, -1;
    return getrandom(buffer, size, 0) < 0 ? -1 : 0;
}
