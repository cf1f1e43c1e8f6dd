/* The seccomp filter: which of the agent's system calls the init sees, and which are refused. */
#include <errno.h>
#include <fcntl.h>
#include <linux/audit.h>
#include <linux/filter.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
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

#define SET_LISTENER_FLAGS SECCOMP_IOW(4, __u64)
#define WAKE_ON_SAME_CORE 1
#define X32_BIT 0x40000000
#define WAIT_KILLABLE_RECV (1UL << 5)
#define ADD_AND_ANSWER (1U << 1)
#define MAX_STEPS 512

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define RETURN(action) BPF_STMT(BPF_RET | BPF_K, action)
#define UNLESS(value, skip) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, 0, skip)
#define REFUSE(call) UNLESS(SYS_##call, 1), RETURN(SECCOMP_RET_ERRNO | ENOSYS)
#define ALLOW_IF(value) UNLESS(value, 1), RETURN(SECCOMP_RET_ALLOW)
#define ADD(...)                                         \
    do {                                                 \
        struct sock_filter added[] = {__VA_ARGS__};      \
        add_steps(added, sizeof added / sizeof *added);  \
    } while (0)

/* What these make outlasts a run, and a reset cannot find it. */
static const int LASTING_CALLS[] = {SYS_shmget,   SYS_semget,    SYS_msgget,   SYS_mq_open,
                                    SYS_setxattr, SYS_lsetxattr, SYS_fsetxattr, -1};

int notifications = -1;
static struct sock_filter steps[MAX_STEPS];
static unsigned short step_count;

static void add_steps(const struct sock_filter *added, size_t count) {
    if (step_count + count > MAX_STEPS) errno = E2BIG, die("building the seccomp filter");
    memcpy(steps + step_count, added, count * sizeof *added);
    step_count += count;
}

void watch_call(int call) { ADD(UNLESS(call, 1), RETURN(SECCOMP_RET_USER_NOTIF)); }

static void add_rule(int call, int argument, enum test test, uint32_t value, uint32_t action) {
    uint32_t offset = offsetof(struct seccomp_data, args) + argument * sizeof(uint64_t);
    ADD(UNLESS(call, 4), BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offset),
        BPF_JUMP(BPF_JMP | (test == EQUALS ? BPF_JEQ : BPF_JSET) | BPF_K, value, 0, 1),
        RETURN(action), LOAD(nr));
}

void watch_call_if(int call, int argument, enum test test, uint32_t value) {
    add_rule(call, argument, test, value, SECCOMP_RET_USER_NOTIF);
}

void ignore_call_if(int call, int argument, uint32_t value) {
    add_rule(call, argument, EQUALS, value, SECCOMP_RET_ALLOW);
}

static void add_confinement(void) {
    for (const int *call = LASTING_CALLS; *call >= 0; call++) watch_call(*call);
    /* The kernel's keyrings are shared with the host. */
    ADD(REFUSE(keyctl), REFUSE(add_key), REFUSE(request_key));
    /* Some families, vsock for one, reach past a network namespace. */
    ADD(BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_socket, 1, 0), RETURN(SECCOMP_RET_ALLOW), LOAD(args[0]),
        ALLOW_IF(AF_UNIX), ALLOW_IF(AF_INET), ALLOW_IF(AF_INET6), ALLOW_IF(AF_NETLINK),
        RETURN(SECCOMP_RET_ERRNO | EAFNOSUPPORT));
}

static int load_filter(void) {
    struct sock_fprog filter = {step_count, steps};
    unsigned long flags = SECCOMP_FILTER_FLAG_NEW_LISTENER;
    /* From Linux 5.19 a signal no longer restarts a call that we have begun to answer. */
    int listener = syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags | WAIT_KILLABLE_RECV, &filter);
    return listener >= 0 ? listener : syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &filter);
}

int install_filter(void) {
    ADD(LOAD(arch), BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, ARCHITECTURE, 1, 0),
        RETURN(is_watching ? SECCOMP_RET_ALLOW : SECCOMP_RET_KILL_PROCESS), LOAD(nr),
        BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, X32_BIT, 0, 1),
        RETURN(is_watching ? SECCOMP_RET_ALLOW : SECCOMP_RET_ERRNO | ENOSYS));
    /* It would connect or write unseen. Its callers fall back on the plain calls, as in Docker. */
    ADD(REFUSE(io_uring_setup));
    EACH_PART(part)
        if (part->add_rules) part->add_rules();
    if (is_watching) ADD(RETURN(SECCOMP_RET_ALLOW));
    else add_confinement();
    /* Only root may have a filter and still gain privileges. */
    int listener = load_filter();
    if (listener < 0 && errno == EACCES && !prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)) listener = load_filter();
    if (listener < 0) die("installing the seccomp filter");
    /* From Linux 6.6 the caller and the init then hand over one core, and wake no other. */
    ioctl(listener, SET_LISTENER_FLAGS, WAKE_ON_SAME_CORE);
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

void answer_value(uint64_t id, int64_t value) {
    struct seccomp_notif_resp response = {.id = id, .val = value};
    ioctl(notifications, SECCOMP_IOCTL_NOTIF_SEND, &response);
}

void answer_with_file(uint64_t id, int file, bool closes_on_exec) {
    struct seccomp_notif_addfd addition = {id, ADD_AND_ANSWER, file, 0, closes_on_exec ? O_CLOEXEC : 0};
    if (ioctl(notifications, SECCOMP_IOCTL_NOTIF_ADDFD, &addition) >= 0) return;
    addition.flags = 0; /* before Linux 5.14 it takes two steps */
    int added = errno == EINVAL ? ioctl(notifications, SECCOMP_IOCTL_NOTIF_ADDFD, &addition) : -1;
    if (added < 0) answer_syscall(id, errno);
    else answer_value(id, added);
}

void handle_notification(void) {
    struct seccomp_notif call = {0};
    if (ioctl(notifications, SECCOMP_IOCTL_NOTIF_RECV, &call) >= 0) dispatch_call(&call);
}

void dispatch_call(const struct seccomp_notif *call) {
    bool is_answered = false;
    forget_string();
    EACH_PART(part)
        if (part->on_call && (is_answered = part->on_call(call))) break;
    forget_string();
    if (is_answered) return;
    for (const int *lasting = LASTING_CALLS; *lasting >= 0; lasting++)
        if (*lasting == call->data.nr) has_lasting_state = true;
    let_through(call->id);
}
