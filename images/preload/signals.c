/* Keeps a signal from failing a call that only waits for the init.
 *
 * Such a wait can be interrupted, though stat() or the open() of a file never is otherwise. So a
 * handler that has no SA_RESTART gets it, behind a function that gives EINTR back to each call
 * that would really have blocked. */
#include <fcntl.h>
#include <linux/futex.h>
#include <poll.h>
#include <signal.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <ucontext.h>

#include "preload.h"

#define ADDED_FLAGS (SA_RESTART | SA_SIGINFO)

static struct handler {
    void (*run)(int, siginfo_t *, void *);
    int flags;
} handlers[NSIG];

static bool is_blocking(long descriptor) {
    long flags = raw_syscall(SYS_fcntl, descriptor, F_GETFL, 0, 0, 0, 0);
    return flags >= 0 && !(flags & O_NONBLOCK);
}

static bool must_wait(long descriptor, short event) {
    struct pollfd source = {descriptor, event, 0};
    return is_blocking(descriptor) &&
           raw_syscall(SYS_ppoll, (long)&source, 1, (long)&(struct timespec){0}, 0, 0, 0) <= 0;
}

static bool opens_a_pipe(long folder, long path, long flags) {
    struct stat status;
    if (flags & (O_NONBLOCK | O_PATH) || (flags & O_ACCMODE) == O_RDWR) return false;
    return !raw_syscall(SYS_newfstatat, folder, path, (long)&status, 0, 0, 0) && S_ISFIFO(status.st_mode);
}

static bool would_block(long call, const long a[4]) {
    switch (call) {
    case SYS_read: case SYS_readv: case SYS_preadv2: case SYS_accept: case SYS_accept4:
        return must_wait(a[0], POLLIN);
    case SYS_recvfrom: case SYS_recvmmsg: return !(a[3] & MSG_DONTWAIT) && must_wait(a[0], POLLIN);
    case SYS_recvmsg: return !(a[2] & MSG_DONTWAIT) && must_wait(a[0], POLLIN);
    case SYS_write: case SYS_writev: case SYS_pwritev2: return must_wait(a[0], POLLOUT);
    case SYS_sendto: case SYS_sendmmsg: return !(a[3] & MSG_DONTWAIT) && must_wait(a[0], POLLOUT);
    case SYS_sendmsg: return !(a[2] & MSG_DONTWAIT) && must_wait(a[0], POLLOUT);
    case SYS_sendfile: return must_wait(a[0], POLLOUT) || must_wait(a[1], POLLIN);
    case SYS_tee: return must_wait(a[0], POLLIN) || must_wait(a[1], POLLOUT);
    case SYS_splice: return must_wait(a[0], POLLIN) || must_wait(a[2], POLLOUT);
    case SYS_connect: return is_blocking(a[0]);
    case SYS_wait4: return !(a[2] & WNOHANG);
    case SYS_waitid: return !(a[3] & WNOHANG);
    case SYS_flock: return !(a[1] & (LOCK_NB | LOCK_UN));
    case SYS_fcntl: return (int)a[1] == F_SETLKW || (int)a[1] == F_OFD_SETLKW;
    case SYS_futex:
        return (a[1] & FUTEX_CMD_MASK & 0xff) == FUTEX_WAIT || (a[1] & FUTEX_CMD_MASK & 0xff) == FUTEX_WAIT_BITSET;
    case SYS_mq_timedreceive: case SYS_mq_timedsend: return is_blocking(a[0]);
    case SYS_openat: return opens_a_pipe(a[0], a[1], a[2]);
#ifdef SYS_open
    case SYS_open: return opens_a_pipe(AT_FDCWD, a[0], a[1]);
#endif
    default: return false;
    }
}

/* The kernel has set a call that is to be restarted back to its instruction. */
static void interrupt_if_blocked(mcontext_t *machine) {
#if defined(__x86_64__)
    greg_t *r = machine->gregs;
    if (r[REG_RCX] == r[REG_RIP] + 2 && !memcmp((void *)r[REG_RIP], "\x0f\x05", 2) &&
        would_block(r[REG_RAX], (long[]){r[REG_RDI], r[REG_RSI], r[REG_RDX], r[REG_R10]}))
        r[REG_RAX] = -EINTR, r[REG_RIP] += 2;
#else
    unsigned long long *r = machine->regs;
    if (*(uint32_t *)machine->pc == 0xd4000001 && would_block(r[8], (long[]){r[0], r[1], r[2], r[3]}))
        r[0] = -EINTR, machine->pc += 4;
#endif
}

static void on_signal(int number, siginfo_t *details, void *context) {
    int saved = errno;
    interrupt_if_blocked(&((ucontext_t *)context)->uc_mcontext);
    errno = saved;
    handlers[number].run(number, details, context);
}

static bool needs_restart(int number, const struct sigaction *action) {
    bool is_a_fault = number == SIGSEGV || number == SIGBUS || number == SIGILL || number == SIGFPE ||
                      number == SIGTRAP || number == SIGSYS || number == SIGABRT;
    return action && !is_a_fault && !(action->sa_flags & SA_RESTART) && action->sa_handler != SIG_DFL &&
           action->sa_handler != SIG_IGN && action->sa_sigaction != on_signal && is_in_a_run();
}

EXPORT int sigaction(int number, const struct sigaction *action, struct sigaction *old) {
    if (number < 1 || number >= NSIG) return REAL(sigaction)(number, action, old);
    struct handler before = handlers[number];
    struct sigaction changed;
    if (needs_restart(number, action)) {
        handlers[number] = (struct handler){action->sa_sigaction, action->sa_flags};
        changed = *action;
        changed.sa_sigaction = on_signal, changed.sa_flags |= ADDED_FLAGS;
        action = &changed;
    }
    int result = REAL(sigaction)(number, action, old);
    if (!result && old && old->sa_sigaction == on_signal) {
        old->sa_sigaction = before.run;
        old->sa_flags = (old->sa_flags & ~ADDED_FLAGS) | (before.flags & ADDED_FLAGS);
    }
    return result;
}

EXPORT sighandler_t signal(int number, sighandler_t handler) {
    sighandler_t old = REAL(signal)(number, handler);
    return (void *)old == (void *)on_signal ? (sighandler_t)(void *)handlers[number].run : old;
}

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
EXPORT int siginterrupt(int number, int interrupts) {
    struct sigaction action;
    if (sigaction(number, NULL, &action) || REAL(siginterrupt)(number, interrupts)) return -1;
    action.sa_flags = interrupts ? action.sa_flags & ~SA_RESTART : action.sa_flags | SA_RESTART;
    return sigaction(number, &action, NULL);
}
