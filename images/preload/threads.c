/* Notes which thread or asyncio task has let each thread run, by starting it or by ending its wait.
 *
 * The verdict takes that as proof of an order. A wait with a timeout proves none, since it may also
 * end by itself. Python's locks, queues and events all wait on a semaphore. */
#include <semaphore.h>
#include <sys/syscall.h>

#include "python.h"

#define SEMAPHORE_SLOTS 251
#define THREAD_STATE_WORDS 33 /* no version of Python has fewer, and each has its context among them */

static struct awaited {
    sem_t *semaphore;
    int waiters;
    struct releases releases; /* of the earliest post that no waiter has taken */
} awaited[SEMAPHORE_SLOTS];
static int context_word;

static pid_t own_thread(void) { return raw_syscall(SYS_gettid, 0, 0, 0, 0, 0, 0); }

static struct known_thread *known(pid_t thread) { return &shared()->threads[thread % THREAD_SLOTS]; }

void begin_thread(struct releases releases) { *known(own_thread()) = (struct known_thread){.releases = releases}; }

/* Each task has a context of its own. Where a thread's state holds it depends on Python's version. */
static int find_context_word(void **state) {
    void *context = PyContext_New && PyContext_Enter && PyContext_Exit ? PyContext_New() : NULL;
    int found = 0;
    if (context && !PyContext_Enter(context)) {
        for (int word = 1; word < THREAD_STATE_WORDS && !found; word++) found = state[word] == context ? word : 0;
        PyContext_Exit(context);
    }
    Py_DecRef(context);
    return found ?: -1;
}

void publish_tasks(void) {
    void **state = PyGILState_GetThisThreadState();
    if (!context_word) context_word = find_context_word(state);
    if (context_word < 0 || !state[context_word]) return;
    struct known_thread *own = known(own_thread());
    own->context_at = (uintptr_t)(state + context_word);
    own->loop_context = ((struct python_context *)state[context_word])->outer;
}

struct releases release_by_this_thread(void) {
    pid_t thread = own_thread();
    const struct known_thread *own = known(thread);
    /* The thread's state may have been freed since it was published. */
    void **state = own->context_at && context_word > 0 ? PyGILState_GetThisThreadState() : NULL;
    struct release release = {real_time(CLOCK_MONOTONIC), state ? (uintptr_t)state[context_word] : 0, thread};
    return (struct releases){release, own->releases.last};
}

static struct awaited *slot_of(sem_t *semaphore) { return &awaited[(uintptr_t)semaphore % SEMAPHORE_SLOTS]; }

static __typeof__(&sem_post) real_post(void) { return REAL(sem_post); }

/* Looking it up takes a lock, and its first caller may be a signal handler. */
void prepare_threads(void) { real_post(); }

EXPORT int sem_post(sem_t *semaphore) {
    struct awaited *slot = slot_of(semaphore);
    if (slot->semaphore == semaphore && slot->waiters && !slot->releases.last.at) slot->releases = release_by_this_thread();
    return real_post()(semaphore);
}

/* A lock that the other thread took only after its write does not count. */
static void report_if_it_wrote(pid_t thread, int64_t since) {
    if (known(thread)->wrote_at < since) return;
    int saved = errno;
    raw_syscall(SYS_write, REQUEST_DESCRIPTOR, (long)&(struct awaited_write){since, thread}, sizeof(struct awaited_write), 0, 0, 0);
    errno = saved;
}

EXPORT int sem_wait(sem_t *semaphore) {
    if (!python_version || aside) return REAL(sem_wait)(semaphore);
    struct awaited *slot = slot_of(semaphore);
    if (slot->waiters && slot->semaphore != semaphore) return REAL(sem_wait)(semaphore);
    if (!__atomic_fetch_add(&slot->waiters, 1, __ATOMIC_SEQ_CST)) slot->releases.last.at = 0, slot->semaphore = semaphore;
    int64_t since = real_time(CLOCK_MONOTONIC);
    int result = REAL(sem_wait)(semaphore);
    struct releases releases = slot->releases;
    bool is_released = !result && slot->semaphore == semaphore && releases.last.at;
    if (is_released) known(own_thread())->releases = releases, slot->releases.last.at = 0;
    __atomic_fetch_sub(&slot->waiters, 1, __ATOMIC_SEQ_CST);
    if (is_released) report_if_it_wrote(releases.last.thread, since);
    return result;
}
