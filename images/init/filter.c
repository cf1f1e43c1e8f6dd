/* The seccomp filter: which of the agent's system calls the init sees, and which are refused. */
#include <errno.h>
#include <fcntl.h>
#include <linux/audit.h>
#include <linux/filter.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "init.h"

#if defined(__x86_64__)
#define ARCHITECTURE AUDIT_ARCH_X86_64
#elif defined(__aarch64__)
#define ARCHITECTURE AUDIT_ARCH_AARCH64
#else
#error "Replay Runner's sandbox supports x86-64 and arm64"
#endif

#define X32_BIT 0x40000000
#define WAIT_KILLABLE_RECV (1UL << 5)
#define WRITING (O_WRONLY | O_RDWR | O_CREAT | O_TRUNC)

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define RETURN(action) BPF_STMT(BPF_RET | BPF_K, action)
#define UNLESS(value, skip) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, 0, skip)
#define WATCH(call) UNLESS(SYS_##call, 1), RETURN(SECCOMP_RET_USER_NOTIF)
#define REFUSE(call) UNLESS(SYS_##call, 1), RETURN(SECCOMP_RET_ERRNO | ENOSYS)
#define WATCH_IF(call, argument, bits)                                               \
    UNLESS(SYS_##call, 4), LOAD(args[argument]),                                     \
        BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, bits, 0, 1), RETURN(SECCOMP_RET_USER_NOTIF), \
        RETURN(SECCOMP_RET_ALLOW)
#define ALLOW_IF(value) UNLESS(value, 1), RETURN(SECCOMP_RET_ALLOW)

int notifications = -1;

int install_filter(void) {
    struct sock_filter program[] = {
        LOAD(arch),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, ARCHITECTURE, 1, 0),
        RETURN(SECCOMP_RET_KILL_PROCESS),
        LOAD(nr),
        BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, X32_BIT, 0, 1),
        RETURN(SECCOMP_RET_ERRNO | ENOSYS),
        WATCH(connect), WATCH(execve),
        WATCH_IF(sendto, 5, 0xffffffff),
        WATCH_IF(openat, 2, WRITING),
        WATCH(truncate), WATCH(unlinkat), WATCH(renameat), WATCH(renameat2), WATCH(mkdirat),
        WATCH(symlinkat), WATCH(linkat), WATCH(fchmodat), WATCH(fchmod),
#ifdef SYS_open
        WATCH_IF(open, 1, WRITING),
        WATCH(creat), WATCH(unlink), WATCH(rename), WATCH(mkdir), WATCH(rmdir), WATCH(symlink),
        WATCH(link), WATCH(chmod),
#endif
        /* What these make outlasts a run, and a reset cannot find it. */
        WATCH(shmget), WATCH(semget), WATCH(msgget), WATCH(mq_open),
        WATCH(setxattr), WATCH(lsetxattr), WATCH(fsetxattr),
        /* These would connect or write unseen. Their callers fall back on the calls above. */
        REFUSE(io_uring_setup), REFUSE(openat2),
        /* The kernel's keyrings are shared with the host. */
        REFUSE(keyctl), REFUSE(add_key), REFUSE(request_key),
        /* Some families, vsock for one, reach past a network namespace. */
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_socket, 1, 0),
        RETURN(SECCOMP_RET_ALLOW),
        LOAD(args[0]),
        ALLOW_IF(AF_UNIX), ALLOW_IF(AF_INET), ALLOW_IF(AF_INET6), ALLOW_IF(AF_NETLINK),
        RETURN(SECCOMP_RET_ERRNO | EAFNOSUPPORT),
    };
    struct sock_fprog filter = {sizeof program / sizeof *program, program};
    unsigned long flags = SECCOMP_FILTER_FLAG_NEW_LISTENER;
    /* From Linux 5.19 a signal no longer restarts a call that we have begun to answer. */
    int listener = syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags | WAIT_KILLABLE_RECV, &filter);
    if (listener < 0) listener = syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &filter);
    if (listener < 0) die("installing the seccomp filter");
    return listener;
}

void let_through(uint64_t id) {
    struct seccomp_notif_resp response = {.id = id, .flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE};
    ioctl(notifications, SECCOMP_IOCTL_NOTIF_SEND, &response);
}

void answer_syscall(uint64_t id, int error) {
    struct seccomp_notif_resp response = {.id = id, .error = -error};
    ioctl(notifications, SECCOMP_IOCTL_NOTIF_SEND, &response);
}

static bool leaves_state(int call) {
    return call == SYS_shmget || call == SYS_semget || call == SYS_msgget || call == SYS_mq_open ||
           call == SYS_setxattr || call == SYS_lsetxattr || call == SYS_fsetxattr;
}

void handle_notification(void) {
    struct seccomp_notif call = {0};
    if (ioctl(notifications, SECCOMP_IOCTL_NOTIF_RECV, &call) < 0) return;
    if (call.data.nr == SYS_connect) on_connect(&call);
    else if (call.data.nr == SYS_sendto) on_datagram(&call);
    else if (call.data.nr == SYS_execve) on_execute(&call);
    else if (leaves_state(call.data.nr)) has_lasting_state = true, let_through(call.id);
    else on_file_call(&call);
}
