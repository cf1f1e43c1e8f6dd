/* The agent's clocks: the real ones, plus the offsets on the shared page. */
#include <sys/time.h>

#include "preload.h"

#define FOREVER_SECONDS 8000000000LL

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
    switch (clock) {
    case CLOCK_REALTIME: case CLOCK_REALTIME_COARSE: case CLOCK_TAI:
        return page->skipped + page->wall_offset;
    case CLOCK_MONOTONIC: case CLOCK_MONOTONIC_COARSE: case CLOCK_MONOTONIC_RAW: case CLOCK_BOOTTIME:
        return page->skipped;
    default:
        return 0;
    }
}

int64_t deadline_after(int64_t duration) {
    int64_t now = real_time(CLOCK_MONOTONIC) + clock_offset(CLOCK_MONOTONIC);
    return duration >= NEVER - now ? NEVER : now + (duration < 0 ? 0 : duration);
}

int64_t deadline_at(clockid_t clock, const struct timespec *time) {
    int64_t due = nanoseconds(time);
    if (due == NEVER || clock == CLOCK_MONOTONIC) return due > 0 ? due : 1;
    return deadline_after(due - real_time(clock) - clock_offset(clock));
}

EXPORT int clock_gettime(clockid_t clock, struct timespec *time) {
    int result = read_real(clock, time);
    int64_t offset = clock_offset(clock);
    if (!result && offset) *time = timespec_of(nanoseconds(time) + offset);
    return result;
}

EXPORT int gettimeofday(struct timeval *time, void *zone) {
    struct timespec now;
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
