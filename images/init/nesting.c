/* Lets an agent start a sandbox of its own in a replay that root runs on the local backend.
 *
 * An ordinary user needs no help. The kernel refuses two things to a root with no capabilities:
 * to map itself into a new user namespace, and to mount a /proc, through which root could change
 * the host's settings. So the init opens the map for it, and mounts a /proc that is read-only. */
#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <linux/sched.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "files.h"

#define READ_ONLY_PROC SANDBOX_DIR "/proc"
#define PROC_FLAGS (MS_RDONLY | MS_NOSUID | MS_NODEV | MS_NOEXEC)
#define NOT_A_NEW_MOUNT (MS_BIND | MS_MOVE | MS_REMOUNT | MS_SHARED | MS_PRIVATE | MS_SLAVE | MS_UNBINDABLE)
#define UNUSED_PROCESS_ID 30000

bool helps_nesting;

/* A nested /proc is allowed only where a whole one is in sight. The kernel then locks it read-only,
 * as this one is. */
void prepare_nesting(void) {
    helps_nesting = !getuid() && !mount("proc", READ_ONLY_PROC, "proc", PROC_FLAGS, NULL);
}

static void add_rules(void) {
    if (!helps_nesting) return;
    watch_call(SYS_mount);
    watch_call_if(SYS_openat, 2, HAS_BITS, O_WRONLY | O_RDWR);
}

/* The kernel checks the rights of whoever opened the map. It is always the caller's own, and is
 * named from our /proc, so that no link or mount of the agent's can choose what we open. */
static bool open_user_map(const struct seccomp_notif *call) {
    char name[PATH_MAX], content[8];
    int flags = call->data.args[2];
    if ((flags & O_ACCMODE) == O_RDONLY || !read_string(call->pid, call->data.args[1], name, sizeof name))
        return false;
    if (strcmp(name, "uid_map") && strcmp(name, "/proc/self/uid_map")) return false;
    if (read_file(content, sizeof content, "/proc/%d/uid_map", call->pid) > 0) return false;
    snprintf(name, sizeof name, "/proc/%d/uid_map", call->pid);
    int map = open(name, (flags & O_ACCMODE) | O_CLOEXEC);
    if (map < 0) return false;
    answer_with_file(call->id, map, flags & O_CLOEXEC);
    close(map);
    return true;
}

static int error_of(pid_t child) {
    int status;
    return child > 0 && waitpid(child, &status, 0) > 0 && WIFEXITED(status) ? WEXITSTATUS(status) : EPERM;
}

/* In a child of ours, with the caller's namespaces and so with no right that the caller lacks. */
static _Noreturn void mount_for(const struct target *target) {
    char path[FULL_PATH_SIZE];
    path_from_here(target, path);
    int place = open(path, O_PATH | O_DIRECTORY);
    if (place < 0) _exit(errno);
    int process = syscall(SYS_pidfd_open, target->thread, 0);
    if (setns(process, CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWPID) || fchdir(place)) _exit(EPERM);
    prctl(PR_SET_DUMPABLE, 0);
    syscall(SYS_close_range, 0, ~0U, 0);
    /* /proc shows the processes of whoever mounts it. A chosen id leaves the agent's as recorded. */
    pid_t id = UNUSED_PROCESS_ID;
    struct clone_args inside = {.exit_signal = SIGCHLD, .set_tid = (uintptr_t)&id, .set_tid_size = 1};
    pid_t child = syscall(SYS_clone3, &inside, sizeof inside);
    if (!child) _exit(mount("proc", ".", "proc", PROC_FLAGS, NULL) ? errno : 0);
    _exit(error_of(child));
}

static bool mount_proc(const struct seccomp_notif *call) {
    char type[8];
    struct target target = {call->pid, AT_FDCWD, ""};
    const char *rights = strstr(status_of(call->pid), "CapEff:");
    if (!rights || !(strtoull(rights + 7, NULL, 16) >> CAP_SYS_ADMIN & 1)) return false;
    if (call->data.args[3] & NOT_A_NEW_MOUNT || !read_string(call->pid, call->data.args[2], type, sizeof type) ||
        strcmp(type, "proc") || !read_string(call->pid, call->data.args[1], target.name, sizeof target.name))
        return false;
    pid_t child = fork();
    if (!child) mount_for(&target);
    answer_syscall(call->id, error_of(child));
    return true;
}

static bool on_call(const struct seccomp_notif *call) {
    if (!helps_nesting) return false;
    return call->data.nr == SYS_mount ? mount_proc(call) : call->data.nr == SYS_openat && open_user_map(call);
}

const struct part nesting_part = {.add_rules = add_rules, .on_call = on_call};
