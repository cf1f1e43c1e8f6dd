/* Answers stat() in a replay as it was answered in the recording.
 *
 * A restored file keeps its recorded status until it changes. A time that the kernel stamps during
 * the replay is moved onto the agent's clock. Inode and device numbers stay real, because programs
 * compare them with those of open files. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <time.h>
#include <unistd.h>

#include "files.h"

#define WANTED (STATX_BASIC_STATS | STATX_BTIME)

/* The runner knows these numbers. */
enum content { AS_IT_WAS, REDACTED, NOT_HELD, EMPTY };

static struct known {
    uint64_t device, inode;
    int64_t born, real_modified, real_changed, real_size, real_links;
    long long size, blocks, links, user, group, modified, changed;
    unsigned content;
} *table;
static size_t known_count;
static bool has_stubs;

/* From each real time on, the agent's clock was ahead by so much. */
static struct period { int64_t since, offset; } *periods;
static size_t period_count;

static int64_t time_of(struct statx_timestamp time) { return time.tv_sec * SECOND + time.tv_nsec; }

static void set_time(struct statx_timestamp *time, int64_t value) {
    int64_t rest = (value % SECOND + SECOND) % SECOND;
    time->tv_sec = (value - rest) / SECOND, time->tv_nsec = rest;
}

static int64_t clock_now(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * SECOND + now.tv_nsec;
}

static int by_inode(const void *first, const void *second) { return memcmp(first, second, 2 * sizeof(uint64_t)); }

static struct known identify(const struct statx *status) {
    return (struct known){
        .device = makedev(status->stx_dev_major, status->stx_dev_minor), .inode = status->stx_ino,
        .born = status->stx_mask & STATX_BTIME ? time_of(status->stx_btime) : 0,
        .real_modified = time_of(status->stx_mtime), .real_changed = time_of(status->stx_ctime),
        .real_size = status->stx_size, .real_links = status->stx_nlink};
}

/* `data` has a line of numbers and then a path for each file, each ended by a NUL. */
void load_statuses(const char *data, size_t size) {
    forget_statuses();
    if (!(table = calloc(size / 16 + 1, sizeof *table))) die("reading the files' statuses");
    for (const char *numbers = data, *path, *end = data + size; numbers < end; numbers = path + strlen(path) + 1) {
        struct statx status;
        if ((path = numbers + strlen(numbers) + 1) >= end) break;
        if (statx(AT_FDCWD, path, AT_SYMLINK_NOFOLLOW, WANTED, &status) < 0) continue;
        struct known file = identify(&status);
        if (sscanf(numbers, "%lld %lld %lld %lld %lld %lld %lld %u", &file.size, &file.blocks, &file.links,
                   &file.user, &file.group, &file.modified, &file.changed, &file.content) != 8)
            continue;
        has_stubs |= file.content == NOT_HELD;
        table[known_count++] = file;
    }
    qsort(table, known_count, sizeof *table, by_inode);
}

void forget_statuses(void) { free(table), table = NULL, known_count = 0, has_stubs = false; }

/* A deleted file's inode number is soon used again, and the time of birth tells the two apart. */
static struct known *find(const struct known *now) {
    struct known *file = known_count ? bsearch(now, table, known_count, sizeof *table, by_inode) : NULL;
    return file && file->born == now->born ? file : NULL;
}

static bool has_same_content(const struct known *file, const struct known *now) {
    return file->real_modified == now->real_modified && file->real_size == now->real_size;
}

void start_file_times(void) { period_count = 0, note_clock_offset(); }

void note_clock_offset(void) {
    if (!page || !page->clock_pinned) return;
    int64_t offset = page->wall_offset + page->skipped;
    if (period_count && periods[period_count - 1].offset == offset) return;
    if (!(period_count & (period_count - 1)) &&
        !(periods = realloc(periods, (2 * period_count + 1) * sizeof *periods)))
        die("noting the clock");
    periods[period_count++] = (struct period){clock_now(CLOCK_REALTIME_COARSE), offset};
}

/* Files are stamped by a coarse clock. A skip within one of its ticks would leave it open whether a
 * file was written before or after. */
void await_file_clock_tick(void) {
    for (int64_t now = clock_now(CLOCK_REALTIME); clock_now(CLOCK_REALTIME_COARSE) < now;) usleep(200);
}

static bool move_to_agents_clock(struct statx_timestamp *time, int64_t latest) {
    int64_t real = time_of(*time);
    if (!period_count || real < periods[0].since || real > latest) return false;
    size_t low = 0, high = period_count;
    while (high - low > 1) *(periods[(low + high) / 2].since <= real ? &low : &high) = (low + high) / 2;
    set_time(time, real + periods[low].offset);
    return true;
}

/* A program that sizes its buffer by stat() must get the size of what it will read. */
static bool only_lists(const struct target *target, int flags) {
    char program[PROGRAM_SIZE];
    read_file(program, sizeof program, "/proc/%d/comm", target->thread);
    return flags & AT_SYMLINK_NOFOLLOW && target->name[0] && strncmp(program, "git", 3);
}

static bool adjust(struct statx *status, const struct target *target, int flags) {
    struct known now = identify(status), *file = find(&now);
    bool is_new = move_to_agents_clock(&status->stx_ctime, NEVER);
    move_to_agents_clock(&status->stx_mtime, now.real_changed);
    move_to_agents_clock(&status->stx_atime, clock_now(CLOCK_REALTIME));
    move_to_agents_clock(&status->stx_btime, now.real_changed);
    if (!file) return is_new;
    bool is_folder = S_ISDIR(status->stx_mode), is_same = has_same_content(file, &now);
    status->stx_uid = file->user, status->stx_gid = file->group;
    status->stx_nlink = is_folder && file->links == 1 ? 1 : file->links + now.real_links - file->real_links;
    if (is_same) set_time(&status->stx_mtime, file->modified), set_time(&status->stx_atime, file->modified);
    if (file->real_changed == now.real_changed) set_time(&status->stx_ctime, file->changed);
    set_time(&status->stx_btime, file->modified);
    if (is_folder || (is_same && (file->content != REDACTED || only_lists(target, flags)) &&
                      (file->content != EMPTY || target->name[0])))
        status->stx_size = file->size, status->stx_blocks = file->blocks;
    return true;
}

static struct timespec as_timespec(struct statx_timestamp time) {
    return (struct timespec){time.tv_sec, time.tv_nsec};
}

static bool give(const struct seccomp_notif *call, const struct statx *from) {
    struct stat plain = {
        .st_dev = makedev(from->stx_dev_major, from->stx_dev_minor), .st_ino = from->stx_ino,
        .st_nlink = from->stx_nlink, .st_mode = from->stx_mode, .st_uid = from->stx_uid,
        .st_gid = from->stx_gid, .st_rdev = makedev(from->stx_rdev_major, from->stx_rdev_minor),
        .st_size = from->stx_size, .st_blksize = from->stx_blksize, .st_blocks = from->stx_blocks,
        .st_atim = as_timespec(from->stx_atime), .st_mtim = as_timespec(from->stx_mtime),
        .st_ctim = as_timespec(from->stx_ctime)};
    int number = call->data.nr;
    bool is_written = number == SYS_statx
        ? write_memory(call->pid, call->data.args[4], from, sizeof *from)
        : write_memory(call->pid, call->data.args[number == SYS_newfstatat ? 2 : 1], &plain, sizeof plain);
    if (is_written) answer_syscall(call->id, 0);
    return is_written;
}

bool answer_status_of_file(const struct seccomp_notif *call, int file) {
    struct statx status;
    return !statx(file, "", AT_EMPTY_PATH, WANTED, &status) && give(call, &status);
}

static bool look(const struct target *target, int flags, struct statx *status) {
    char path[FULL_PATH_SIZE];
    if (is_quiet(target->name) && !strstr(target->name, "/fd/")) return false;
    path_from_here(target, path);
    return !statx(AT_FDCWD, path, target->name[0] ? flags & AT_SYMLINK_NOFOLLOW : 0, WANTED, status);
}

bool answer_status(const struct seccomp_notif *call, const struct target *target, int flags) {
    struct statx status;
    if (!page->clock_pinned || (!target->name[0] && !(flags & AT_EMPTY_PATH) && call->data.nr != SYS_fstat))
        return false;
    note_clock_offset();
    if (!look(target, flags, &status)) return false;
    bool is_a_file = S_ISREG(status.stx_mode) || S_ISDIR(status.stx_mode) || S_ISLNK(status.stx_mode);
    return is_a_file && adjust(&status, target, flags) && give(call, &status);
}

void report_if_not_held(const struct target *target) {
    struct statx status;
    char path[FULL_PATH_SIZE];
    if (!has_stubs || !look(target, 0, &status)) return;
    struct known now = identify(&status), *file = find(&now);
    bool is_listed = !target->name[0];
    if (!file || file->content != NOT_HELD || is_listed != S_ISDIR(status.stx_mode)) return;
    bool is_agents_listing = is_listed && process_id(target->thread) == agent_pid;
    if ((is_listed || has_same_content(file, &now)) && full_path(target, path))
        tell(path, strlen(path), "not-held %d", is_agents_listing);
    if (!is_agents_listing) file->content = EMPTY; /* a command may yet list it too */
}
