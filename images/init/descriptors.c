/* The descriptors from 3 to 9 that the agent inherits, and what it writes to them.
 *
 * A recorded agent keeps the caller's own, and each write is read from its memory. A replay has a
 * file in memory for each one that was an output, and the null device for the others. */
#include <fcntl.h>
#include <linux/kcmp.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include "files.h"

#define CHUNK 65536
#define EACH_SPARE(number) for (int number = 3; number <= LAST_SPARE_DESCRIPTOR; number++)

static struct spare {
    bool is_open, was_reopened;
    int output; /* the lowest descriptor that writes to the same file, or 0 if it is no output */
    int file;   /* ours, if this is that lowest one */
    struct stat status;
} spares[LAST_SPARE_DESCRIPTOR + 1];
static bool has_outputs;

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

static void report_piece(pid_t thread, int output, struct iovec piece) {
    static char data[CHUNK];
    for (size_t done = 0, left; (left = piece.iov_len - done);) {
        ssize_t got = read_memory(thread, (uint64_t)piece.iov_base + done, data, left < CHUNK ? left : CHUNK);
        if (got <= 0) return;
        tell(data, got, "descriptor-output %d", output);
        done += got;
    }
}

static bool on_call(const struct seccomp_notif *call) {
    char path[64];
    int descriptor = call->data.args[0];
    if (!has_outputs || is_passing || (call->data.nr != SYS_write && call->data.nr != SYS_writev)) return false;
    snprintf(path, sizeof path, "/proc/%d/fd/%d", call->pid, descriptor);
    int output = output_at(path);
    if (!output || !is_inherited(call->pid, descriptor, output)) return false;
    struct iovec piece = {(void *)call->data.args[1], call->data.args[2]};
    if (call->data.nr == SYS_write) return report_piece(call->pid, output, piece), false;
    for (uint64_t index = 0; index < call->data.args[2] && index < IOV_MAX; index++)
        if (read_memory(call->pid, call->data.args[1] + index * sizeof piece, &piece, sizeof piece) == sizeof piece)
            report_piece(call->pid, output, piece);
    return false;
}

/* Writes to 1 and 2 are watched anyway, and a shell's `>&3` makes one of those. */
static void add_rules(void) {
    EACH_SPARE(number)
        if (has_outputs) watch_call_if(SYS_write, 0, EQUALS, number), watch_call_if(SYS_writev, 0, EQUALS, number);
}

static void add_spare(long long number, long long output) {
    if (number < 3 || number > LAST_SPARE_DESCRIPTOR) return;
    struct spare *spare = &spares[number];
    bool is_output = output == number || (output >= 3 && output < number && spares[output].output == output);
    *spare = (struct spare){.is_open = true, .output = is_output ? output : 0, .file = number};
    if (spare->output != number) return;
    if (!is_watching) {
        int file = memfd_create("descriptor", MFD_CLOEXEC);
        spare->file = fcntl(file, F_DUPFD_CLOEXEC, LAST_SPARE_DESCRIPTOR + 1);
        close(file);
    }
    if (fstat(spare->file, &spare->status)) die("making an inherited descriptor");
    has_outputs = true;
}

static bool obey(const struct command *command) {
    if (!IS("descriptor")) return false;
    add_spare(command->first, command->second);
    return true;
}

static void end_run(void) {
    EACH_SPARE(number)
        if (!is_watching && spares[number].output == number) close(spares[number].file);
    memset(spares, 0, sizeof spares), has_outputs = false;
}

const struct part descriptors_part = {.add_rules = add_rules, .on_call = on_call, .obey = obey, .end_run = end_run};
