/* The agent's calls on files: what a recording notes of them, and what a replay answers. */
#pragma once
#include <limits.h>
#include <sys/stat.h>

#include "init.h"

#define FULL_PATH_SIZE (2 * PATH_MAX + 64)

/* A path as a call gave it. */
struct target {
    pid_t thread;
    int folder; /* a descriptor of the caller's, or AT_FDCWD */
    char name[PATH_MAX];
};

/* paths.c */
bool is_within(const char *path, const char *folder);
/* Absolute, with no link of /proc's or /dev/fd's at its start. False if that is no file's name. */
bool full_path(const struct target *target, char path[FULL_PATH_SIZE]);
/* The name by which we reach what the caller would. */
void path_from_here(const struct target *target, char path[FULL_PATH_SIZE]);
uint64_t hash_text(uint64_t seed, const char *text);
/* A set of hashes. Adding returns false if it was there. */
struct set {
    uint64_t *slots;
    size_t size, count;
};
bool set_has(const struct set *set, uint64_t hash);
bool set_add(struct set *set, uint64_t hash);
void set_clear(struct set *set);
/* Quiet folders hold programs and libraries, which a replay mounts as they are. */
void add_quiet_folders(const char *paths, size_t size);
void publish_quiet_folders(void); /* to the preload library */
void forget_quiet_folders(void);
bool is_quiet(const char *path);
/* Whether a path lies in /dev, and is no file that a program keeps in shared memory. */
bool is_device(const char *path);

/* mounts.c */
extern bool has_own_mounts;
void note_own_mounts(void);
/* Where the caller's path lies in a folder that we know by another name, puts that name in. */
void rename_as_here(const struct target *target, char path[FULL_PATH_SIZE]);

/* uses.c. The runner knows these letters. */
enum use { READS = 'r', LOOKS = 's', LISTS = 'l', EXECUTES = 'x', WRITES = 'w', MOVES = 'm', REMOVES = 'd' };
extern bool is_collecting;
void note_use(const struct target *target, enum use use);
/* Reports who changes the path. True if the runner must first save what is there. */
bool note_change(const struct target *target, enum use use, bool follows_links);
/* The path that it has last reported, with no link on the way to it; or empty, if it reported none. */
extern char changed_path[FULL_PATH_SIZE];
void hold_until_saved(uint64_t call);
void release_call(uint64_t call);
void forget_uses(void);

/* inputs.c */
extern bool notes_inputs;
void note_input(const struct target *target, enum use use);
void note_links_may_have_changed(void);
void report_inputs(void);

/* history.c. The reports are of `changed_path`. */
void report_if_made(void);
void report_if_removed(void);
/* The call is about to replace what the file holds, to open it for edits, or only to add to it. */
void report_if_overwritten(void);
void report_if_edited_in_place(void);
void note_written(void);
/* The call sets only a mode or a time. */
void report_content_kept(void);
void forget_history(void);
void report_move(const char *from);
/* `address` is that of the times which the call sets. */
void report_time(const struct seccomp_notif *call, uint64_t address);
void note_read(const struct target *target);

/* descriptors.c */
/* Whether this is a name such as /dev/fd/3, and leads to an output that the agent inherited. */
bool reopens_output(const struct target *target);

/* written.c */
/* The descriptor to which a call writes, or -1. */
int written_descriptor(const struct seccomp_notif *call);
/* `file` is our descriptor of that output, and `type` is its mode. */
void report_written(const struct seccomp_notif *call, int output, int file, mode_t type);
void forget_copies(void);

/* threads.c */
/* Says who makes the change that is reported next. */
void report_writer(pid_t thread, pid_t process);

/* statuses.c */
void load_statuses(const char *data, size_t size);
void forget_statuses(void);
void start_file_times(void);
void note_clock_offset(void);
void await_file_clock_tick(void);
/* These return true if they have answered the call. */
bool answer_status(const struct seccomp_notif *call, const struct target *target, int flags);
bool answer_status_of_file(const struct seccomp_notif *call, int file);
void report_if_not_held(const struct target *target);

/* listings.c */
void load_listings(const char *data, size_t size);
void forget_listings(void);
bool answer_listing(const struct seccomp_notif *call, const struct target *target);

/* commands.c */
unsigned command_of(pid_t process);
