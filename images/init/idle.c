/* Tells whether every thread is waiting, and for which timer.
 *
 * Two surveys with one signature prove that no thread ran between them. A thread that could run
 * counts as busy even if it gets no CPU, so the answer does not depend on the machine's load. */
#include <ctype.h>
#include <limits.h>
#include <linux/futex.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "init.h"

static bool waits_with_timeout(const char *description) {
    long call;
    unsigned long long arguments[5];
    if (sscanf(description, "%ld %llx %llx %llx %llx %llx", &call, arguments, arguments + 1,
               arguments + 2, arguments + 3, arguments + 4) != 6)
        return true;
    switch (call) {
    case SYS_nanosleep: case SYS_clock_nanosleep: case SYS_restart_syscall: return true;
    case SYS_ppoll: case SYS_rt_sigtimedwait: return arguments[2];
    case SYS_futex: case SYS_semtimedop: case 441 /* epoll_pwait2 */: return arguments[3];
    case SYS_pselect6: return arguments[4];
    case SYS_epoll_pwait: return (int)arguments[3] >= 0;
#ifdef SYS_poll
    case SYS_poll: return (int)arguments[2] >= 0;
    case SYS_select: return arguments[4];
    case SYS_epoll_wait: return (int)arguments[3] >= 0;
#endif
    default: return false;
    }
}

/* A thread also sleeps in a page fault or a path lookup, on FUSE for one, and then it is at work. */
static bool waits_for_others(const char *description) {
    if (!isdigit(description[0])) return false;
    switch (atoi(description)) {
    case SYS_read: case SYS_readv: case SYS_write: case SYS_writev: case SYS_splice:
    case SYS_recvfrom: case SYS_recvmsg: case SYS_recvmmsg: case SYS_sendto: case SYS_sendmsg:
    case SYS_sendfile: case SYS_accept: case SYS_accept4: case SYS_flock: case SYS_fcntl:
    case SYS_wait4: case SYS_waitid: case SYS_rt_sigsuspend: case SYS_rt_sigtimedwait:
    case SYS_futex: case SYS_semop: case SYS_semtimedop: case SYS_msgrcv:
    case SYS_nanosleep: case SYS_clock_nanosleep: case SYS_restart_syscall:
    case SYS_ppoll: case SYS_pselect6: case SYS_epoll_pwait: case 441 /* epoll_pwait2 */:
#ifdef SYS_poll
    case SYS_poll: case SYS_select: case SYS_epoll_wait: case SYS_pause:
#endif
        return true;
    default: return false;
    }
}

static void survey_thread(pid_t thread, struct activity *activity) {
    char description[256];
    if (page->deadlines[thread % THREAD_SLOTS] == DEBUGGERS_THREAD) return;
    const char *status = status_of(thread);
    const char *state = strstr(status, "\nState:\t");
    if (state && state[8] == 'Z' && status_field(status, "\nPPid:") > 1) return;
    if (!state || state[8] != 'S') {
        activity->idle = false;
        return;
    }
    activity->signature = (activity->signature * 1000003 + thread) * 1000003 +
                          status_field(status, "\nvoluntary_ctxt_switches:") +
                          status_field(status, "\nnonvoluntary_ctxt_switches:");
    read_file(description, sizeof description, "/proc/%d/syscall", thread);
    if (!waits_for_others(description)) activity->idle = false;
    if (!waits_with_timeout(description)) return;
    int64_t deadline = page->deadlines[thread % THREAD_SLOTS];
    if (!deadline) activity->unknown_timer = true;
    else if (deadline < activity->next_deadline) activity->next_deadline = deadline;
}

struct activity survey_threads(void) {
    struct activity activity = {.idle = true, .next_deadline = NEVER};
    DIR *processes = opendir("/proc");
    for (pid_t process; (process = next_process(processes));) {
        char path[64];
        snprintf(path, sizeof path, "/proc/%d/task", process);
        DIR *threads = activity.idle ? opendir(path) : NULL;
        if (!threads) activity.idle = false;
        for (pid_t thread; (thread = next_id(threads));)
            if (activity.idle) survey_thread(thread, &activity);
    }
    int64_t now = real_now();
    if (activity.next_deadline <= now + page->skipped) activity.idle = false;
    for (const struct alarm *alarm = page->alarms; alarm < page->alarms + ALARM_SLOTS; alarm++)
        if (alarm->pid > 1 && alarm->real_due > now && alarm->due <= activity.next_deadline &&
            kill(alarm->pid, 0) == 0)
            activity.unknown_timer = true;
    return activity;
}

void skip_time(int64_t amount) {
    __atomic_add_fetch(&page->skipped, amount, __ATOMIC_SEQ_CST);
    __atomic_add_fetch(&page->skips, 1, __ATOMIC_SEQ_CST);
    syscall(SYS_futex, &page->skips, FUTEX_WAKE, INT_MAX);
}
