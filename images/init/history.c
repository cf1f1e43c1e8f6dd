/* Reports what a path's final content does not show: that it was made, overwritten, removed or moved, or given a time. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "files.h"

#define READER_SLOTS 16
#define LARGEST_CONTENT (1 << 20)
#define MOST_CONTENT (32 << 20) /* of each kind in one run, which may remove a whole tree that it has built */

static struct target last_read[READER_SLOTS];
static struct set made, written;
static size_t told_of_removed, told_of_overwritten;

/* The status of the path that `note_change` has just reported. False if it is absent, or none was. */
static bool status_of_changed(struct stat *status) { return changed_path[0] && !lstat(changed_path, status); }

void report_if_made(void) {
    struct stat status;
    if (!changed_path[0] || status_of_changed(&status)) return;
    set_add(&made, hash_text(0, changed_path));
    tell(changed_path, strlen(changed_path), "made");
}

static uint64_t digest_of(int file) {
    static uint64_t words[8192];
    uint64_t digest = 0;
    for (ssize_t got; (got = read(file, words, sizeof words)) > 0;) {
        memset((char *)words + got, 0, (8 - got % 8) % 8);
        for (ssize_t index = 0; index * 8 < got; index++)
            digest = (digest ^ words[index]) * 0x9e3779b97f4a7c15, digest ^= digest >> 29;
    }
    return digest;
}

/* Reports what the file holds, or a digest of that once it is too much. `told` counts what was reported. */
static void report_content(const char *kind, const struct stat *status, size_t *told) {
    static char data[FULL_PATH_SIZE + LARGEST_CONTENT];
    size_t start = strlen(strcpy(data, changed_path)) + 1;
    long long size = status->st_size, mode = status->st_mode & 07777;
    int file = open(changed_path, O_RDONLY | O_NONBLOCK | O_NOFOLLOW | O_CLOEXEC);
    if (file < 0) return;
    ssize_t got = size <= LARGEST_CONTENT && *told < MOST_CONTENT ? read(file, data + start, size) : -1;
    if (got >= 0) *told += got, tell(data, start + got, "content %s %llo", kind, mode);
    else tell(data, start, "content %s %llo %lld %016llx", kind, mode, size, (unsigned long long)digest_of(file));
    close(file);
}

void report_if_overwritten(void) {
    struct stat status;
    bool is_again = changed_path[0] && !set_add(&written, hash_text(0, changed_path));
    if (is_again && status_of_changed(&status) && S_ISREG(status.st_mode) && status.st_size)
        report_content("overwritten", &status, &told_of_overwritten);
}

/* A database may be opened so for each query, however large it is. */
void report_if_edited_in_place(void) {
    struct stat status;
    bool is_small = status_of_changed(&status) && S_ISREG(status.st_mode) && status.st_size <= LARGEST_CONTENT;
    if (is_small && told_of_overwritten < MOST_CONTENT / 2) report_if_overwritten();
    else note_written();
}

void note_written(void) { set_add(&written, hash_text(0, changed_path)); }

void report_content_kept(void) {
    if (changed_path[0]) tell(changed_path, strlen(changed_path), "content-kept");
}

void report_if_removed(void) {
    struct stat status;
    if (!status_of_changed(&status)) return;
    tell(changed_path, strlen(changed_path), "removed");
    if (!set_has(&made, hash_text(0, changed_path))) report_if_overwritten();
    else if (S_ISREG(status.st_mode)) report_content("removed", &status, &told_of_removed);
}

void forget_history(void) { set_clear(&made), set_clear(&written), told_of_removed = told_of_overwritten = 0; }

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
