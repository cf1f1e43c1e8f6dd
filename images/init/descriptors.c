/* The descriptors beside the standard streams that the agent inherits, and what it writes to them.
 *
 * A recorded agent keeps the caller's own, and each write is read from its memory. A replay has a
 * socket or a file in memory for each one that was an output, and the null device for the others. */
#include <fcntl.h>
#include <linux/kcmp.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "files.h"

#define CHUNK 65536
#define LAST_LOW_DESCRIPTOR 9
#define EACH_SPARE(number) for (int number = 3; number <= highest_spare; number++)

int highest_spare = LAST_LOW_DESCRIPTOR;
static struct spare {
    bool is_open, was_reopened;
    int output; /* the lowest descriptor that writes to the same file, or 0 if it is no output */
    int file;   /* ours, if this is that lowest one */
    int peer;   /* the other end, if that is a socket which a replay has made; or 0 */
    struct stat status;
} spares[LAST_SPARE_DESCRIPTOR + 1];
static bool has_outputs, sees_every_write;

void enter_spare_descriptors(void) {
    EACH_SPARE(number) {
        const struct spare *spare = &spares[number];
        if (is_watching || !spare->is_open) continue;
        dup2(spare->output ? spares[spare->output].file : open("/dev/null", O_RDWR | O_CLOEXEC), number);
        fcntl(number, F_SETFD, 0);
    }
}

/* Returns the output that a name in /proc leads to, or 0. */
static int output_at(const char *path) {
    struct stat status;
    if (!has_outputs || stat(path, &status)) return 0;
    EACH_SPARE(number) {
        const struct spare *spare = &spares[number];
        if (spare->output == number && spare->status.st_dev == status.st_dev && spare->status.st_ino == status.st_ino)
            return number;
    }
    return 0;
}

bool reopens_output(const struct target *target) {
    char path[FULL_PATH_SIZE];
    if (!has_outputs || !(is_within(target->name, "/dev/fd") || is_within(target->name, "/proc"))) return false;
    path_from_here(target, path);
    int number = output_at(path);
    if (number) spares[number].was_reopened = true;
    return number;
}

/* The agent may also open that file by its name, and what it writes then is compared as a file. */
static bool is_inherited(pid_t thread, int descriptor, int output) {
    if (!is_watching || !S_ISREG(spares[output].status.st_mode) || spares[output].was_reopened) return true;
    EACH_SPARE(number)
        if (spares[number].output == output && syscall(SYS_kcmp, getpid(), thread, KCMP_FILE, number, descriptor) <= 0)
            return true;
    return false;
}

static bool is_seen_in_older_traces(const struct seccomp_notif *call) {
    return (call->data.nr == SYS_write || call->data.nr == SYS_writev) && call->data.args[0] <= LAST_LOW_DESCRIPTOR;
}

static bool on_call(const struct seccomp_notif *call) {
    char path[64];
    int descriptor = has_outputs && !is_passing ? written_descriptor(call) : -1;
    if (descriptor < 0 || !(sees_every_write || is_seen_in_older_traces(call))) return false;
    snprintf(path, sizeof path, "/proc/%d/fd/%d", call->pid, descriptor);
    int output = output_at(path);
    if (output && is_inherited(call->pid, descriptor, output))
        report_written(call, output, spares[output].file, spares[output].status.st_mode);
    return false;
}

/* A copy of a descriptor may have any number, so a run that has an output stops at each write. */
static void add_rules(void) {
    static const int CALLS[] = {SYS_write,  SYS_writev,   SYS_pwrite64,        SYS_pwritev,
                                SYS_splice, SYS_pwritev2, SYS_copy_file_range, SYS_sendfile, -1};
    for (const int *call = CALLS; has_outputs && *call >= 0; call++) watch_call(*call);
    bool has_socket = false, has_file = false;
    EACH_SPARE(number) {
        has_socket |= spares[number].output && S_ISSOCK(spares[number].status.st_mode);
        has_file |= spares[number].output && S_ISREG(spares[number].status.st_mode);
    }
    if (has_file) watch_call(SYS_lseek), watch_call(SYS_ftruncate), watch_call(SYS_fallocate);
    if (has_file) watch_call_if(SYS_mmap, 3, HAS_BITS, MAP_SHARED);
    if (!has_socket) return;
    /* The agent's process hands us its filter with these flags, before we can answer any call. */
    ignore_call_if(SYS_sendmsg, 2, HANDS_OVER_FILTER);
    watch_call(SYS_sendmsg), watch_call(SYS_sendto);
}

static int moved_up(int descriptor) {
    int moved = fcntl(descriptor, F_DUPFD_CLOEXEC, highest_spare + 1);
    close(descriptor);
    return moved;
}

/* A read of it finds the end at once, and what is sent on it is thrown away. */
static void make_socket(struct spare *spare) {
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends)) die("making an inherited socket");
    shutdown(ends[1], SHUT_WR);
    spare->file = moved_up(ends[0]), spare->peer = moved_up(ends[1]);
}

static void add_spare(long long number, long long output, bool is_socket) {
    if (number < 3 || number > highest_spare) return;
    struct spare *spare = &spares[number];
    bool is_output = output == number || (output >= 3 && output < number && spares[output].output == output);
    *spare = (struct spare){.is_open = true, .output = is_output ? output : 0, .file = number};
    if (spare->output != number) return;
    if (!is_watching && is_socket) make_socket(spare);
    else if (!is_watching) spare->file = moved_up(memfd_create("descriptor", MFD_CLOEXEC));
    if (fstat(spare->file, &spare->status)) die("making an inherited descriptor");
    has_outputs = true;
}

static int add_sources(struct pollfd *sources) {
    int count = 0;
    EACH_SPARE(number)
        if (spares[number].peer) sources[count++] = (struct pollfd){spares[number].peer, POLLIN, 0};
    return count;
}

static void on_sources(const struct pollfd *sources) {
    static char data[CHUNK];
    (void)sources;
    EACH_SPARE(number) {
        struct spare *spare = &spares[number];
        if (spare->peer && !recv(spare->peer, data, sizeof data, MSG_DONTWAIT)) close(spare->peer), spare->peer = 0;
    }
}

static bool obey(const struct command *command) {
    if (IS("descriptor") || IS("socket-descriptor"))
        return add_spare(command->first, command->second, IS("socket-descriptor")), true;
    if (!IS("descriptors")) return false;
    sees_every_write = command->first;
    if (command->second > highest_spare && command->second <= LAST_SPARE_DESCRIPTOR) highest_spare = command->second;
    return true;
}

static void end_run(void) {
    EACH_SPARE(number) {
        if (!is_watching && spares[number].output == number) close(spares[number].file);
        if (spares[number].peer) close(spares[number].peer);
    }
    memset(spares, 0, sizeof spares), has_outputs = false, highest_spare = LAST_LOW_DESCRIPTOR;
    forget_copies();
}

const struct part descriptors_part = {add_rules, on_call, obey, NULL, end_run, add_sources, on_sources};
