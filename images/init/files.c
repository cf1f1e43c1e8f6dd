/* The init's part in the agent's calls on files. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "files.h"

#define NONE -1
#define SYS_FCHMODAT2 452
#define WRITING (O_WRONLY | O_RDWR | O_CREAT | O_TRUNC)

enum kind { OPEN, STATUS, LOOK, LIST, EDIT, SET_TIME, MAKE, REMOVE, MOVE };

/* For each call, the arguments that hold a folder descriptor and a path, for up to two paths, and
 * the one that holds its flags. */
static const struct file_call {
    int number;
    enum kind kind;
    int folder, path, flags, second_folder, second_path;
} CALLS[] = {
    {SYS_openat, OPEN, 0, 1, 2, NONE, NONE},        {SYS_newfstatat, STATUS, 0, 1, 3, NONE, NONE},
    {SYS_statx, STATUS, 0, 1, 2, NONE, NONE},       {SYS_fstat, STATUS, 0, NONE, NONE, NONE, NONE},
    {SYS_getdents64, LIST, 0, NONE, NONE, NONE, NONE}, {SYS_openat2, OPEN, 0, 1, NONE, NONE, NONE},
    {SYS_faccessat, LOOK, 0, 1, NONE, NONE, NONE},  {SYS_faccessat2, LOOK, 0, 1, NONE, NONE, NONE},
    {SYS_readlinkat, LOOK, 0, 1, NONE, NONE, NONE}, {SYS_chdir, LOOK, NONE, 0, NONE, NONE, NONE},
    {SYS_truncate, EDIT, NONE, 0, NONE, NONE, NONE}, {SYS_fchmodat, EDIT, 0, 1, NONE, NONE, NONE},
    {SYS_FCHMODAT2, EDIT, 0, 1, NONE, NONE, NONE},  {SYS_fchmod, EDIT, 0, NONE, NONE, NONE, NONE},
    {SYS_mkdirat, MAKE, 0, 1, NONE, NONE, NONE},    {SYS_symlinkat, MAKE, 1, 2, NONE, NONE, NONE},
    {SYS_unlinkat, REMOVE, 0, 1, NONE, NONE, NONE}, {SYS_linkat, MOVE, 0, 1, NONE, 2, 3},
    {SYS_renameat, MOVE, 0, 1, NONE, 2, 3},         {SYS_renameat2, MOVE, 0, 1, NONE, 2, 3},
    {SYS_utimensat, SET_TIME, 0, 1, 3, NONE, NONE}, {SYS_inotify_add_watch, LOOK, NONE, 1, NONE, NONE, NONE},
    {SYS_statfs, LOOK, NONE, 0, NONE, NONE, NONE},  {SYS_listxattr, LOOK, NONE, 0, NONE, NONE, NONE},
    {SYS_llistxattr, LOOK, NONE, 0, NONE, NONE, NONE}, {SYS_getxattr, LOOK, NONE, 0, NONE, NONE, NONE},
    {SYS_lgetxattr, LOOK, NONE, 0, NONE, NONE, NONE},
#ifdef SYS_open
    {SYS_open, OPEN, NONE, 0, 1, NONE, NONE},       {SYS_stat, STATUS, NONE, 0, NONE, NONE, NONE},
    {SYS_lstat, STATUS, NONE, 0, NONE, NONE, NONE}, {SYS_access, LOOK, NONE, 0, NONE, NONE, NONE},
    {SYS_readlink, LOOK, NONE, 0, NONE, NONE, NONE}, {SYS_creat, EDIT, NONE, 0, NONE, NONE, NONE},
    {SYS_chmod, EDIT, NONE, 0, NONE, NONE, NONE},   {SYS_mkdir, MAKE, NONE, 0, NONE, NONE, NONE},
    {SYS_symlink, MAKE, NONE, 1, NONE, NONE, NONE}, {SYS_unlink, REMOVE, NONE, 0, NONE, NONE, NONE},
    {SYS_rmdir, REMOVE, NONE, 0, NONE, NONE, NONE}, {SYS_rename, MOVE, NONE, 0, NONE, NONE, 1},
    {SYS_link, MOVE, NONE, 0, NONE, NONE, 1},       {SYS_futimesat, SET_TIME, 0, 1, NONE, NONE, NONE},
    {SYS_utime, SET_TIME, NONE, 0, NONE, NONE, NONE}, {SYS_utimes, SET_TIME, NONE, 0, NONE, NONE, NONE},
#endif
};

#define EACH_CALL(known) \
    for (const struct file_call *known = CALLS; known < CALLS + sizeof CALLS / sizeof *CALLS; known++)

static char *store;
static bool was_unreadable;

static void add_rules(void) {
    ignore_call_if(SYS_newfstatat, 0, UNWATCHED_FOLDER);
    if (is_watching) ignore_call_if(SYS_newfstatat, 3, AT_EMPTY_PATH); /* the C library's fstat() */
    EACH_CALL(known) {
        bool is_for_recordings = known->kind == LOOK, is_for_replays = known->number == SYS_fstat;
        if (is_for_recordings ? is_collecting || is_watching || notes_inputs : !(is_for_replays && is_watching))
            watch_call(known->number);
    }
}

static bool read_target(const struct seccomp_notif *call, int folder, int path, struct target *target) {
    target->thread = call->pid, target->name[0] = 0;
    target->folder = folder == NONE ? AT_FDCWD : (int)call->data.args[folder];
    if (path == NONE || !call->data.args[path]) return true;
    if (read_string(call->pid, call->data.args[path], target->name, sizeof target->name)) return true;
    if ((errno == EACCES || errno == EPERM) && is_collecting && has_agent_started && !was_unreadable) {
        char program[PROGRAM_SIZE];
        process_of(call->pid, program);
        tell(program, strlen(program), "unreadable");
        was_unreadable = true;
    }
    return false;
}

static int flags_of(const struct seccomp_notif *call, const struct file_call *known) {
    uint64_t flags = known->flags == NONE ? 0 : call->data.args[known->flags];
    if (known->number == SYS_openat2) read_memory(call->pid, call->data.args[2], &flags, sizeof flags);
#ifdef SYS_lstat
    if (known->number == SYS_lstat) flags = AT_SYMLINK_NOFOLLOW;
#endif
    return flags;
}

/* A recording on the host has no /.sandbox, and its programs are given those files all the same. */
static bool answer_for_sandbox(const struct seccomp_notif *call, enum kind kind, int file, int flags) {
    char path[64];
    if (kind == STATUS) return answer_status_of_file(call, file);
    if (kind == LOOK) {
        bool reads_link = call->data.nr == SYS_readlinkat;
#ifdef SYS_readlink
        reads_link |= call->data.nr == SYS_readlink;
#endif
        return answer_syscall(call->id, reads_link ? EINVAL : 0), true;
    }
    if (kind != OPEN || (flags & WRITING && file != page_file)) return false;
    snprintf(path, sizeof path, "/proc/self/fd/%d", file);
    int copy = open(path, (flags & O_ACCMODE) | O_CLOEXEC);
    answer_with_file(call->id, copy, flags & O_CLOEXEC);
    close(copy);
    return true;
}

/* An agent that searches its project must not find its own trace, which no replay could show it. */
static bool is_store(const struct target *target) {
    char path[FULL_PATH_SIZE];
    return store && full_path(target, path) && !strcmp(path, store);
}

static bool is_on_read_only_mount(const struct target *target) {
    char path[FULL_PATH_SIZE];
    struct statvfs mount;
    path_from_here(target, path);
    return !statvfs(path, &mount) && mount.f_flag & ST_RDONLY;
}

static bool only_links(const struct file_call *known) {
#ifdef SYS_link
    if (known->number == SYS_link) return true;
#endif
    return known->number == SYS_linkat;
}

static bool makes_link(const struct file_call *known) {
#ifdef SYS_symlink
    if (known->number == SYS_symlink) return true;
#endif
    return known->number == SYS_symlinkat;
}

static bool truncates(const struct file_call *known, int flags) {
#ifdef SYS_creat
    if (known->number == SYS_creat) return true;
#endif
    return known->number == SYS_truncate || (known->kind == OPEN && flags & O_TRUNC);
}

static bool on_change(const struct seccomp_notif *call, const struct file_call *known,
                      struct target *target, int flags) {
    enum kind kind = known->kind;
    char path[FULL_PATH_SIZE];
    /* It looks empty, so `git clean -fdx` expects it to go. */
    if (kind == REMOVE && is_store(target)) return answer_value(call->id, 0), true;
    /* Programs make folders that exist all the time, and that changes nothing. */
    if (kind == MAKE && (path_from_here(target, path), !faccessat(AT_FDCWD, path, F_OK, AT_SYMLINK_NOFOLLOW)))
        return note_use(target, LOOKS), false;
    /* Git touches each object that it would have written, and a replay's earlier ones are read-only. */
    if (kind == SET_TIME && is_on_read_only_mount(target)) return note_input(target, LOOKS), false;
    enum use use = kind == MOVE ? MOVES : kind == REMOVE ? REMOVES : WRITES;
    bool follows_links = kind == OPEN || kind == EDIT || (kind == SET_TIME && !(flags & AT_SYMLINK_NOFOLLOW));
    bool must_wait = note_change(target, use, follows_links);
    if (kind == MAKE || (kind == OPEN && flags & O_CREAT)) report_if_made();
    if (truncates(known, flags)) report_if_overwritten();
    else if (kind == OPEN && !(flags & (O_APPEND | O_EXCL))) report_if_edited_in_place();
    else if (kind == OPEN) note_written();
    else if (kind == EDIT || kind == SET_TIME) report_content_kept();
    if (kind == REMOVE) report_if_removed();
    if (kind == MOVE || makes_link(known)) note_links_may_have_changed();
    if (kind == SET_TIME) report_time(call, call->data.args[known->path + 1]);
    if (kind == MOVE && read_target(call, known->second_folder, known->second_path, target)) {
        strcpy(path, changed_path);
        must_wait |= note_change(target, MOVES, false);
        report_if_made();
        if (!only_links(known)) report_if_overwritten(), report_move(path);
    }
    if (must_wait) hold_until_saved(call->id);
    return must_wait;
}

static bool on_open(const struct seccomp_notif *call, const struct file_call *known,
                    struct target *target, int flags) {
    if (!strcmp(target->name, SHIM_CHANNEL)) return serve_shim(call), true;
    bool only_looks = flags & (O_PATH | O_DIRECTORY); /* O_TMPFILE too */
    if (!only_looks && !(flags & O_TRUNC)) report_if_not_held(target);
    if (!only_looks && flags & WRITING) return !reopens_output(target) && on_change(call, known, target, flags);
    if (!only_looks) note_read(target);
    note_use(target, only_looks ? LOOKS : READS);
    return false;
}

static bool on_call(const struct seccomp_notif *call) {
    EACH_CALL(known) {
        struct target target;
        if (known->number != call->data.nr) continue;
        if (!read_target(call, known->folder, known->path, &target)) return false;
        int flags = flags_of(call, known), own_file = sandbox_file(target.name);
        if (own_file >= 0) return answer_for_sandbox(call, known->kind, own_file, flags);
        if (is_passing) return false;
        switch (known->kind) {
        case OPEN: return on_open(call, known, &target, flags);
        case STATUS:
        case LOOK:
            if (target.name[0]) note_use(&target, LOOKS);
            return known->kind == STATUS && answer_status(call, &target, flags);
        case LIST:
            if (is_store(&target)) return answer_value(call->id, 0), true;
            note_use(&target, LISTS);
            report_if_not_held(&target);
            return answer_listing(call, &target);
        default: return on_change(call, known, &target, flags);
        }
    }
    return false;
}

static bool obey(const struct command *command) {
    if (IS("collect")) is_collecting = true;
    else if (IS("note-inputs")) notes_inputs = true;
    else if (IS("quiet")) add_quiet_folders(command->data, command->size);
    else if (IS("store")) free(store), store = strdup(command->data);
    else if (IS("release")) release_call(command->first);
    else if (IS("statuses")) load_statuses(command->data, command->size);
    else if (IS("listings")) load_listings(command->data, command->size);
    else return false;
    return true;
}

static void begin_run(void) { start_file_times(), publish_quiet_folders(); }

static void end_run(void) {
    report_inputs();
    forget_uses(), forget_history(), forget_statuses(), forget_listings(), forget_quiet_folders();
    free(store), store = NULL, was_unreadable = false;
}

const struct part files_part = {add_rules, on_call, obey, begin_run, end_run, NULL, NULL};
