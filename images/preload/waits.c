/* Timed waits that end when the agent's clock says so.
 *
 * A waiter publishes its deadline for the init, then waits in short real slices and looks at the
 * clock between them. Plain sleeps need no slices: the init wakes them through a futex. */
#include <linux/futex.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/select.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "preload.h"

#define SHORTEST_SLICE MILLISECOND
#define LONGEST_SLICE (32 * MILLISECOND)
#define YEAR_2001 1000000000

#pragma weak pthread_testcancel

static __thread int64_t slice, slice_deadline;

__thread bool has_polled;

static bool pinned(void) { return shared()->clock_pinned; }

static int64_t remaining(int64_t deadline) {
    int64_t left = deadline - deadline_after(0);
    return left > 0 ? left : 0;
}

static void publish(int64_t deadline) {
    if (aside) return;
    shared()->deadlines[raw_syscall(SYS_gettid, 0, 0, 0, 0, 0, 0) % THREAD_SLOTS] = deadline;
}

/* Slices grow, so that a thread that waits long wakes seldom. */
static int64_t next_slice(int64_t deadline) {
    int64_t moved = deadline - slice_deadline, left = remaining(deadline);
    if (!slice || moved > MILLISECOND || moved < -MILLISECOND) slice = SHORTEST_SLICE;
    else if (slice < LONGEST_SLICE) slice *= 2;
    slice_deadline = deadline;
    return left < slice ? left : slice;
}

/* Repeats `attempt`, which waits `span` nanoseconds, while it times out before the deadline. */
#define IN_SLICES(until, attempt, timed_out)                   \
    ({                                                         \
        int64_t deadline = (until), span;                      \
        long result;                                           \
        publish(deadline);                                     \
        do span = next_slice(deadline), result = (attempt);    \
        while ((timed_out) && (remaining(deadline) || span));  \
        publish(0);                                            \
        result;                                                \
    })

/* A wait of `duration`, which is made `bare` unless the clock is pinned. */
#define TIMED(duration, until, bare, attempt, timed_out)                        \
    ({                                                                          \
        int64_t meant = (duration);                                             \
        long outcome = pinned() ? IN_SLICES(until, attempt, timed_out) : (bare); \
        long result = outcome;                                                  \
        if (timed_out) count_wait(meant, false);                                \
        result;                                                                 \
    })
#define TIMED_FOR(duration, bare, attempt) TIMED(duration, deadline_after(meant), bare, attempt, !result)
#define TIMED_UNTIL(clock, time, bare, attempt) \
    TIMED(duration_until(clock, time), deadline_at(clock, time), bare, attempt, TIMED_OUT)

#define SPAN (struct timespec[]){timespec_of(span)}
#define SPAN_MS ((span + MILLISECOND - 1) / MILLISECOND)
#define SPAN_END(clock) (struct timespec[]){timespec_of(real_time(clock) + span)}
#define TIMED_OUT (result < 0 && errno == ETIMEDOUT)

static int sleep_until(int64_t deadline, struct timespec *left) {
    int saved = errno, error = 0;
    publish(deadline);
    while (!error) {
        uint32_t skips = __atomic_load_n(&shared()->skips, __ATOMIC_SEQ_CST);
        int64_t span = remaining(deadline);
        if (!span) break;
        if (pthread_testcancel) pthread_testcancel();
        if (span > SECOND) span = SECOND;
        if (raw_syscall(SYS_futex, (long)&shared()->skips, FUTEX_WAIT, skips, (long)SPAN, 0, 0) < 0 &&
            errno == EINTR)
            error = EINTR;
    }
    publish(0);
    if (error && left) *left = timespec_of(remaining(deadline));
    errno = saved;
    return error;
}

static bool is_valid(const struct timespec *time) {
    return time && time->tv_sec >= 0 && time->tv_nsec >= 0 && time->tv_nsec < SECOND;
}

EXPORT int clock_nanosleep(clockid_t clock, int flags, const struct timespec *time,
                           struct timespec *left) {
    if (!is_valid(time) || (clock != CLOCK_REALTIME && clock != CLOCK_MONOTONIC && clock != CLOCK_BOOTTIME))
        return REAL(clock_nanosleep)(clock, flags, time, left);
    bool is_absolute = flags & TIMER_ABSTIME;
    int64_t duration = is_absolute ? duration_until(clock, time) : nanoseconds(time);
    int error = !pinned()     ? REAL(clock_nanosleep)(clock, flags, time, left)
                : is_absolute ? sleep_until(deadline_at(clock, time), NULL)
                              : sleep_until(deadline_after(duration), left);
    if (!error) count_wait(duration, true);
    return error;
}

EXPORT int nanosleep(const struct timespec *time, struct timespec *left) {
    int error = clock_nanosleep(CLOCK_MONOTONIC, 0, time, left);
    return error ? (errno = error, -1) : 0;
}

EXPORT int usleep(useconds_t microseconds) {
    return nanosleep((struct timespec[]){timespec_of(microseconds * 1000LL)}, NULL);
}

EXPORT unsigned sleep(unsigned seconds) {
    struct timespec left = {seconds, 0};
    return nanosleep(&left, &left) ? left.tv_sec : 0;
}

EXPORT int poll(struct pollfd *sources, nfds_t count, int ms) {
    if (ms <= 0) return REAL(poll)(sources, count, ms);
    return TIMED_FOR(ms * MILLISECOND, REAL(poll)(sources, count, ms), REAL(poll)(sources, count, SPAN_MS));
}

EXPORT int __poll_chk(struct pollfd *sources, nfds_t count, int ms, size_t size) {
    (void)size;
    return poll(sources, count, ms);
}

EXPORT int ppoll(struct pollfd *sources, nfds_t count, const struct timespec *time,
                 const sigset_t *mask) {
    __auto_type real = REAL(ppoll);
    if (!is_valid(time)) return real(sources, count, time, mask);
    return TIMED_FOR(nanoseconds(time), real(sources, count, time, mask), real(sources, count, SPAN, mask));
}

EXPORT int epoll_pwait(int epoll, struct epoll_event *events, int count, int ms,
                       const sigset_t *mask) {
    __auto_type real = REAL(epoll_pwait);
    if (ms <= 0) return real(epoll, events, count, ms, mask);
    return TIMED_FOR(ms * MILLISECOND, real(epoll, events, count, ms, mask),
                     real(epoll, events, count, SPAN_MS, mask));
}

EXPORT int epoll_wait(int epoll, struct epoll_event *events, int count, int ms) {
    return epoll_pwait(epoll, events, count, ms, NULL);
}

/* Callers may pass sets that are only as long as `count` needs. */
static void copy_sets(fd_set *to[3], fd_set *from[3], int count) {
    for (int set = 0; set < 3; set++)
        for (int word = 0; to[set] && from[set] && word < (count + 63) / 64; word++)
            ((volatile uint64_t *)to[set])[word] = ((uint64_t *)from[set])[word];
}

EXPORT int pselect(int count, fd_set *reads, fd_set *writes, fd_set *errors,
                   const struct timespec *time, const sigset_t *mask) {
    __auto_type real = REAL(pselect);
    if (!is_valid(time) || count > FD_SETSIZE) return real(count, reads, writes, errors, time, mask);
    fd_set space[3], *kept[] = {space, space + 1, space + 2}, *given[] = {reads, writes, errors};
    if (pinned()) copy_sets(kept, given, count);
    return TIMED_FOR(nanoseconds(time), real(count, reads, writes, errors, time, mask),
                     (copy_sets(given, kept, count), real(count, reads, writes, errors, SPAN, mask)));
}

EXPORT int select(int count, fd_set *reads, fd_set *writes, fd_set *errors, struct timeval *time) {
    if (!time || time->tv_sec < 0 || time->tv_usec < 0 || count > FD_SETSIZE)
        return REAL(select)(count, reads, writes, errors, time);
    struct timespec span = {time->tv_sec + time->tv_usec / 1000000, time->tv_usec % 1000000 * 1000};
    if (!pinned()) {
        int ready = REAL(select)(count, reads, writes, errors, time);
        if (!ready) count_wait(nanoseconds(&span), false);
        return ready;
    }
    int64_t deadline = deadline_after(nanoseconds(&span));
    int result = pselect(count, reads, writes, errors, &span, NULL);
    span = timespec_of(remaining(deadline));
    *time = (struct timeval){span.tv_sec, span.tv_nsec / 1000};
    return result;
}

EXPORT int sem_clockwait(sem_t *semaphore, clockid_t clock, const struct timespec *time) {
    __auto_type real = REAL(sem_clockwait);
    if (!is_valid(time)) return real(semaphore, clock, time);
    return TIMED_UNTIL(clock, time, real(semaphore, clock, time), real(semaphore, clock, SPAN_END(clock)));
}

EXPORT int sem_timedwait(sem_t *semaphore, const struct timespec *time) {
    __auto_type real = REAL(sem_timedwait);
    if (!is_valid(time)) return real(semaphore, time);
    return TIMED_UNTIL(CLOCK_REALTIME, time, real(semaphore, time), real(semaphore, SPAN_END(CLOCK_REALTIME)));
}

/* Waiting again could lose a signal, so the end of a slice is passed on as a spurious wake-up. */
static int woken_unless_due(int result, clockid_t clock, int64_t deadline) {
    if (result != ETIMEDOUT || !remaining(deadline)) return result;
    leave_recorded_readings(clock);
    return 0;
}

EXPORT int pthread_cond_clockwait(pthread_cond_t *condition, pthread_mutex_t *mutex, clockid_t clock,
                                  const struct timespec *time) {
    __auto_type real = REAL(pthread_cond_clockwait);
    if (!pinned() || !is_valid(time)) return real(condition, mutex, clock, time);
    int64_t due = deadline_at(clock, time);
    return woken_unless_due(IN_SLICES(due, real(condition, mutex, clock, SPAN_END(clock)), false), clock, due);
}

EXPORT int pthread_cond_timedwait(pthread_cond_t *condition, pthread_mutex_t *mutex,
                                  const struct timespec *time) {
    __auto_type real = REAL(pthread_cond_timedwait);
    if (!pinned() || !is_valid(time) || nanoseconds(time) == NEVER) return real(condition, mutex, time);
    /* A condition's clock is private to libc, but no machine has been up since 1970. */
    clockid_t clock = time->tv_sec > YEAR_2001 ? CLOCK_REALTIME : CLOCK_MONOTONIC;
    int64_t due = deadline_at(clock, time);
    return woken_unless_due(IN_SLICES(due, real(condition, mutex, SPAN_END(clock)), false), clock, due);
}

static __typeof__(&waitpid) real_waitpid(void) { return REAL(waitpid); }

/* Looking it up takes a lock, and its first caller may be a signal handler. */
void prepare_waits(void) { real_waitpid(); }

EXPORT pid_t waitpid(pid_t child, int *status, int options) {
    pid_t ended = real_waitpid()(child, status, options);
    has_polled = !ended;
    return ended;
}

long wait_on_futex(long address, long operation, long value, const struct timespec *time, long mask) {
    clockid_t clock = operation & FUTEX_CLOCK_REALTIME ? CLOCK_REALTIME : CLOCK_MONOTONIC;
    bool relative = (operation & FUTEX_CMD_MASK) == FUTEX_WAIT;
    return IN_SLICES(relative ? deadline_after(nanoseconds(time)) : deadline_at(clock, time),
                     raw_syscall(SYS_futex, address, operation, value,
                                 (long)(relative ? SPAN : SPAN_END(clock)), 0, mask), TIMED_OUT);
}
