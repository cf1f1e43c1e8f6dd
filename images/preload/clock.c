/* The agent's clocks: the real ones, plus the offsets on the shared page, or the recorded readings. */
#include <sys/time.h>
#include <unistd.h>

#include "preload.h"
#include "readings.h"

#define FOREVER_SECONDS 8000000000LL
#define CLOCKS (CLOCK_BOOTTIME + 1)
/* Python sleeps until a time, and so much may pass between its reading of the clock and ours. */
#define TIME_TO_ASK (MILLISECOND / 10)
#define LEAST_SHARED_WAIT (200 * MILLISECOND)

extern int Py_IsInitialized(void) __attribute__((weak, visibility("default")));

static struct view views[CLOCKS];
static __thread struct cursor cursors[CLOCKS];
static __thread int64_t own_waits;

static bool is_wall(clockid_t clock) { return clock == CLOCK_REALTIME || clock == CLOCK_REALTIME_COARSE; }

static bool has_series(clockid_t clock) {
    return clock >= 0 && clock < CLOCKS && clock != CLOCK_PROCESS_CPUTIME_ID && clock != CLOCK_THREAD_CPUTIME_ID;
}

static int read_real(clockid_t clock, struct timespec *time) {
    return REAL(clock_gettime)(clock, time);
}

int64_t nanoseconds(const struct timespec *time) {
    return time->tv_sec > FOREVER_SECONDS ? NEVER : time->tv_sec * SECOND + time->tv_nsec;
}

struct timespec timespec_of(int64_t total) {
    return total < 0 ? (struct timespec){0} : (struct timespec){total / SECOND, total % SECOND};
}

int64_t real_time(clockid_t clock) {
    struct timespec time = {0};
    read_real(clock, &time);
    return nanoseconds(&time);
}

int64_t clock_offset(clockid_t clock) {
    volatile struct shared_page *page = shared();
    int64_t stopped_at = __atomic_load_n(&page->stopped_at, __ATOMIC_ACQUIRE);
    int64_t skipped = aside == DEBUGGERS_OWN ? 0 : stopped_at ? stopped_at - real_time(CLOCK_MONOTONIC) : page->skipped;
    switch (clock) {
    case CLOCK_REALTIME: case CLOCK_REALTIME_COARSE: case CLOCK_TAI:
        return skipped + page->wall_offset;
    case CLOCK_MONOTONIC: case CLOCK_MONOTONIC_COARSE: case CLOCK_MONOTONIC_RAW: case CLOCK_BOOTTIME:
        return skipped;
    default:
        return 0;
    }
}

int64_t deadline_after(int64_t duration) {
    int64_t now = real_time(CLOCK_MONOTONIC) + (aside ? 0 : clock_offset(CLOCK_MONOTONIC));
    return duration >= NEVER - now ? NEVER : now + (duration < 0 ? 0 : duration);
}

static int64_t own_offset(clockid_t clock) { return has_series(clock) && aside != DEBUGGERS_OWN ? views[clock].offset : 0; }

static int64_t own_time(clockid_t clock) { return real_time(clock) + clock_offset(clock) + own_offset(clock); }

int64_t deadline_at(clockid_t clock, const struct timespec *time) {
    int64_t due = nanoseconds(time);
    if (due == NEVER) return due;
    if (clock != CLOCK_MONOTONIC || aside) return deadline_after(due - own_time(clock));
    due -= own_offset(clock);
    return due > 0 ? due : 1;
}

int64_t duration_until(clockid_t clock, const struct timespec *time) {
    bool has_read = has_series(clock) && cursors[clock].has_begun;
    return nanoseconds(time) - (has_read ? cursors[clock].last : own_time(clock));
}

static void note_wait(int64_t duration, bool is_a_sleep) {
    bool is_constant = is_a_sleep && duration < LEAST_LONG_WAIT && (duration + TIME_TO_ASK) % MILLISECOND <= TIME_TO_ASK;
    int64_t length = is_constant ? duration + TIME_TO_ASK : duration;
    if (length < MILLISECOND || !is_in_a_run()) return;
    int32_t process = getpid() | is_a_sleep * SLEEP_MARK | is_constant * CONSTANT_MARK | has_polled * AFTER_POLL_MARK;
    has_polled = false;
    observe_wait(&shared()->observations, real_time(CLOCK_REALTIME) + clock_offset(CLOCK_REALTIME), length,
                 descent.is_main ? process : -process);
}

void count_wait(int64_t duration, bool is_a_sleep) {
    if (duration <= 0 || aside) return;
    own_waits += duration;
    note_wait(duration, is_a_sleep);
    /* Polls, other threads' timers and the agent's event loop tick for as long as anything takes. */
    if (duration >= LEAST_SHARED_WAIT && descent.is_main && (is_a_sleep || is_logged(shared(), own_identity)))
        __atomic_add_fetch(&shared()->all_waits, duration / MILLISECOND, __ATOMIC_SEQ_CST);
}

void leave_recorded_readings(clockid_t clock) {
    if (has_series(clock) && !aside) cursors[clock].has_stopped = true;
}

void forget_readings(void) { memset(cursors, 0, sizeof cursors), own_waits = 0; }

static int64_t reading_at(clockid_t clock, int64_t time) {
    /* An allocator reads before we start. Python's keeps that reading only for its statistics. */
    if (!is_named) return Py_IsInitialized ? time : never_backwards(&views[clock], time);
    if (!own_identity.has_readings && !is_logged(shared(), own_identity)) return time;
    if (!descent.lineage)
        return own_identity.has_readings ? never_backwards(&views[clock], time + own_offset(clock)) : time;
    /* Python makes a float of each reading, so only equal readings give an equal difference. */
    enum base base = is_wall(clock) ? WALL : Py_IsInitialized ? RECORDED_BOOT : FIRST_READING;
    struct reader reader = {own_identity, descend(descent.lineage, 0, clock), base, &cursors[clock],
                            &views[clock], own_waits / MILLISECOND};
    return take_reading(shared(), reader, time);
}

EXPORT int clock_gettime(clockid_t clock, struct timespec *time) {
    if (has_grpc) look_for_grpc_call(clock);
    int result = read_real(clock, time);
    if (result || !is_in_a_run()) return result;
    int64_t now = nanoseconds(time) + clock_offset(clock);
    if (aside) return *time = timespec_of(now + own_offset(clock)), 0;
    if (has_series(clock)) now = reading_at(clock, now);
    if (is_wall(clock)) observe_reading(&shared()->observations, now);
    *time = timespec_of(now);
    return 0;
}

EXPORT int gettimeofday(struct timeval *time, void *zone) {
    struct timespec now;
    if (time && seed_bash(__builtin_return_address(0), time)) return 0;
    clock_gettime(CLOCK_REALTIME, &now);
    if (time) *time = (struct timeval){now.tv_sec, now.tv_nsec / 1000};
    if (zone) *(struct timezone *)zone = (struct timezone){0};
    return 0;
}

EXPORT time_t time(time_t *result) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    if (result) *result = now.tv_sec;
    return now.tv_sec;
}

EXPORT int timespec_get(struct timespec *time, int base) {
    return base == TIME_UTC && !clock_gettime(CLOCK_REALTIME, time) ? base : 0;
}
