/* Reports what a path's final content does not show: that it was made, removed or moved, or given a time. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "files.h"

#define READER_SLOTS 16
#define LARGEST_CONTENT (1 << 20)
#define MOST_CONTENT (32 << 20) /* of one run, which may remove a whole tree that it has built */

static struct target last_read[READER_SLOTS];
static struct set made;
static size_t content_told;

/* The status of the path that `note_change` has just reported. False if it is absent, or none was. */
static bool status_of_changed(struct stat *status) { return changed_path[0] && !lstat(changed_path, status); }

void report_if_made(void) {
    struct stat status;
    if (!changed_path[0] || status_of_changed(&status)) return;
    set_add(&made, hash_text(0, changed_path));
    tell(changed_path, strlen(changed_path), "made");
}

static void report_last_content(off_t size) {
    static char data[FULL_PATH_SIZE + LARGEST_CONTENT];
    size_t start = strlen(strcpy(data, changed_path)) + 1;
    int file = open(changed_path, O_RDONLY | O_NONBLOCK | O_NOFOLLOW | O_CLOEXEC);
    bool is_text = read(file, data + start, size) == size && !memchr(data + start, 0, size);
    close(file);
    content_told += size;
    if (is_text) tell(data, start + size, "last-content");
}

void report_if_removed(void) {
    struct stat status;
    if (!status_of_changed(&status)) return;
    tell(changed_path, strlen(changed_path), "removed");
    bool fits = status.st_size <= LARGEST_CONTENT && content_told < MOST_CONTENT;
    if (S_ISREG(status.st_mode) && fits && set_has(&made, hash_text(0, changed_path))) report_last_content(status.st_size);
}

void forget_history(void) { set_clear(&made), content_told = 0; }

void report_move(const char *from) {
    char data[2 * FULL_PATH_SIZE];
    struct stat status;
    if (changed_path[0] && !lstat(from, &status))
        tell(data, snprintf(data, sizeof data, "%s%c%s", from, 0, changed_path), "moved %d", S_ISDIR(status.st_mode));
}

void note_read(const struct target *target) {
    struct target *last = &last_read[target->thread % READER_SLOTS];
    last->thread = target->thread, last->folder = target->folder;
    strcpy(last->name, target->name);
}

/* As `cp -p` does. Such a time may be the machine's, as that of an installed package's file is. */
static bool is_copied(pid_t thread, struct timespec time) {
    const struct target *last = &last_read[thread % READER_SLOTS];
    char path[FULL_PATH_SIZE];
    struct stat status;
    if (last->thread != thread) return false;
    path_from_here(last, path);
    return !stat(path, &status) && status.st_mtim.tv_sec == time.tv_sec && status.st_mtim.tv_nsec == time.tv_nsec;
}

/* Returns the time of modification that a call sets. Each call has it after the time of access. */
static struct timespec time_in(const struct seccomp_notif *call, uint64_t address) {
    long numbers[4] = {0};
    if (!address) return (struct timespec){0, UTIME_NOW};
#ifdef SYS_utime
    if (call->data.nr == SYS_utime)
        return read_memory(call->pid, address, numbers, 2 * sizeof(long)), (struct timespec){numbers[1], 0};
#endif
    read_memory(call->pid, address, numbers, sizeof numbers);
    return (struct timespec){numbers[2], call->data.nr == SYS_utimensat ? numbers[3] : numbers[3] % 1000000 * 1000};
}

void report_time(const struct seccomp_notif *call, uint64_t address) {
    struct stat status;
    struct timespec time = time_in(call, address);
    if (!status_of_changed(&status) || time.tv_nsec == UTIME_OMIT) return;
    /* A folder is copied after its files, so only the fraction shows that its time was another's. */
    bool is_anothers = S_ISDIR(status.st_mode) ? time.tv_nsec : is_copied(call->pid, time);
    const char *origin = time.tv_nsec == UTIME_NOW ? "now" : is_anothers ? "copied" : "given";
    tell(changed_path, strlen(changed_path), "time-set %s %lld %ld", origin, (long long)time.tv_sec, time.tv_nsec);
}
