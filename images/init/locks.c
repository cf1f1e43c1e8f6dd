/* File locks that a process outside the run holds. A recording notes each attempt that meets one,
 * and a replay, which has no such process, refuses the same attempts. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "files.h"

#define COUNTERS 65521

static unsigned attempts[COUNTERS];
static struct set refused;
static bool has_counted;

static void add_rules(void) {
    watch_call_if(SYS_flock, 1, HAS_BITS, LOCK_NB);
    watch_call_if(SYS_fcntl, 1, EQUALS, F_SETLK), watch_call_if(SYS_fcntl, 1, EQUALS, F_OFD_SETLK);
}

static bool is_outsider(pid_t holder) { return holder > 0 && !is_agents(holder); }

/* `flock 9` in a shell leaves a lock of ours under the id of a process that is gone. */
static bool is_held_by_caller(const struct target *target) {
    char info[1024];
    read_file(info, sizeof info, "/proc/%d/fdinfo/%d", target->thread, target->folder);
    return strstr(info, "FLOCK");
}

static bool meets_flock(const struct target *target, const char *path, int operation) {
    struct stat status;
    if (operation & LOCK_UN || stat(path, &status) || is_held_by_caller(target)) return false;
    FILE *table = fopen("/proc/locks", "re");
    char line[256], access[16];
    bool meets = false;
    while (table && !meets && fgets(line, sizeof line, table)) {
        unsigned long inode;
        unsigned high, low;
        pid_t holder;
        meets = sscanf(line, "%*d: FLOCK %*s %15s %d %x:%x:%lu", access, &holder, &high, &low, &inode) == 5 &&
                inode == status.st_ino && makedev(high, low) == status.st_dev &&
                (operation & LOCK_EX || !strcmp(access, "WRITE")) && is_outsider(holder);
    }
    if (table) fclose(table);
    return meets;
}

static bool meets_record_lock(const struct seccomp_notif *call, const char *path) {
    struct flock wanted;
    struct stat status;
    if (read_memory(call->pid, call->data.args[2], &wanted, sizeof wanted) != sizeof wanted ||
        wanted.l_type == F_UNLCK || stat(path, &status) || !S_ISREG(status.st_mode))
        return false;
    int file = open(path, O_RDONLY | O_CLOEXEC);
    wanted.l_pid = 0;
    bool meets = !fcntl(file, F_OFD_GETLK, &wanted) && wanted.l_type != F_UNLCK && is_outsider(wanted.l_pid);
    close(file);
    return meets;
}

static bool on_call(const struct seccomp_notif *call) {
    int number = call->data.nr, operation = call->data.args[1];
    bool is_flock = number == SYS_flock && operation & LOCK_NB;
    bool is_record_lock = number == SYS_fcntl && (operation == F_SETLK || operation == F_OFD_SETLK);
    if (!(is_flock || is_record_lock) || is_passing || !(is_watching || refused.count)) return false;
    struct target target = {call->pid, call->data.args[0], ""};
    char path[FULL_PATH_SIZE], from_here[FULL_PATH_SIZE];
    if (!full_path(&target, path)) return false;
    unsigned attempt = ++attempts[hash_text(0, path) % COUNTERS];
    has_counted = true;
    if (set_has(&refused, hash_text(attempt, path))) return answer_syscall(call->id, EAGAIN), true;
    path_from_here(&target, from_here);
    if (is_watching && (is_flock ? meets_flock(&target, from_here, operation) : meets_record_lock(call, from_here)))
        tell(path, strlen(path), "lock-refused %u", attempt);
    return false;
}

static bool obey(const struct command *command) {
    if (!IS("refuse-lock")) return false;
    set_add(&refused, hash_text(command->first, command->data));
    return true;
}

static void end_run(void) {
    if (has_counted) memset(attempts, 0, sizeof attempts);
    set_clear(&refused), has_counted = false;
}

const struct part locks_part = {.add_rules = add_rules, .on_call = on_call, .obey = obey, .end_run = end_run};
