/* Kernel timers run in real time. Each is published, so that the clock is not skipped past it. */
#include <signal.h>
#include <sys/time.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "preload.h"

static void publish_alarm(uintptr_t timer, int64_t delay, bool repeats) {
    if (!shared()->clock_pinned) return;
    pid_t process = getpid();
    int64_t real_due = repeats || delay == NEVER ? NEVER : real_time(CLOCK_MONOTONIC) + delay;
    shared()->alarms[(process * 31 + timer % 251) % ALARM_SLOTS] =
        (struct alarm){delay ? process : 0, deadline_after(delay), real_due};
}

EXPORT unsigned alarm(unsigned seconds) {
    publish_alarm(0, seconds * SECOND, false);
    return REAL(alarm)(seconds);
}

EXPORT int setitimer(__itimer_which_t which, const struct itimerval *setting, struct itimerval *old) {
    if (which == ITIMER_REAL && setting)
        publish_alarm(0, setting->it_value.tv_sec * SECOND + setting->it_value.tv_usec * 1000,
                      setting->it_interval.tv_sec || setting->it_interval.tv_usec);
    return REAL(setitimer)(which, setting, old);
}

/* An absolute time is on the agent's clock, which the kernel does not know. */
static struct itimerspec make_relative(uintptr_t timer, bool absolute, struct itimerspec setting) {
    int64_t delay = nanoseconds(&setting.it_value);
    if (absolute && delay && delay != NEVER) {
        clockid_t clock = setting.it_value.tv_sec > 1000000000 ? CLOCK_REALTIME : CLOCK_MONOTONIC;
        delay = deadline_at(clock, &setting.it_value) - deadline_after(0);
        if (delay < 1) delay = 1;
        setting.it_value = timespec_of(delay);
    }
    publish_alarm(timer, delay, nanoseconds(&setting.it_interval));
    return setting;
}

EXPORT int timer_settime(timer_t timer, int flags, const struct itimerspec *setting,
                         struct itimerspec *old) {
    if (!shared()->clock_pinned || !setting) return REAL(timer_settime)(timer, flags, setting, old);
    struct itimerspec relative = make_relative((uintptr_t)timer + 1, flags & TIMER_ABSTIME, *setting);
    return REAL(timer_settime)(timer, 0, &relative, old);
}

EXPORT int timerfd_settime(int timer, int flags, const struct itimerspec *setting,
                           struct itimerspec *old) {
    if (!shared()->clock_pinned || !setting) return REAL(timerfd_settime)(timer, flags, setting, old);
    struct itimerspec relative = make_relative(timer + 100, flags & TFD_TIMER_ABSTIME, *setting);
    return REAL(timerfd_settime)(timer, 0, &relative, old);
}
