/* Tells the runner which paths the agent uses, and which process is about to change which.
 *
 * A read is only reported. The first change of a path waits until the runner has saved what was
 * there, and as the runner works in order, it has by then dealt with every earlier read too. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "files.h"

#define MAX_HELD 8192

bool is_collecting;
char changed_path[FULL_PATH_SIZE];

static struct set reported, new_paths, seen_in_sandbox;
static uint64_t held[MAX_HELD], change_count;
static int held_count;

/* To name a path of the agent's own sandbox takes many calls, and it looks at the same ones for each
 * of its mounts. One call tells whether this name has led to this file before, or leads nowhere. */
static bool is_nothing_new(const struct target *target, enum use use) {
    char path[FULL_PATH_SIZE];
    struct stat status;
    /* A static program resolves a path by looking at each folder above it, over and over. */
    bool is_fixed = target->name[0] == '/' && use == LOOKS && !is_within(target->name, "/proc");
    uint64_t by_thread = hash_text(((change_count << 24) + target->thread) * 256, target->name);
    if (is_fixed && set_has(&seen_in_sandbox, by_thread)) return true;
    path_from_here(target, path);
    if (fstatat(AT_FDCWD, path, &status, target->name[0] ? AT_SYMLINK_NOFOLLOW : 0)) return true;
    if (is_fixed) set_add(&seen_in_sandbox, by_thread);
    return !set_add(&seen_in_sandbox, hash_text((status.st_dev * 1000003 + status.st_ino) * 256 + use, target->name));
}

void note_use(const struct target *target, enum use use) {
    char path[FULL_PATH_SIZE];
    note_input(target, use);
    if (!is_collecting || (has_own_mounts && (use == LOOKS || use == READS) && is_nothing_new(target, use))) return;
    if (!full_path(target, path) || (use != EXECUTES && is_quiet(path))) return;
    /* A listing is worth reporting again once something has changed. */
    uint64_t hash = hash_text(use + (use == LISTS ? change_count << 8 : 0), path);
    if (set_has(&reported, hash) || faccessat(AT_FDCWD, path, F_OK, AT_SYMLINK_NOFOLLOW) < 0) return;
    set_add(&reported, hash);
    tell(path, strlen(path), "use %c", use);
}

static bool must_be_saved(char *path, enum use use) {
    char *last = strrchr(path, '/');
    *last = 0;
    bool is_in_new_folder = set_has(&new_paths, hash_text(0, path));
    *last = '/';
    if (set_has(&new_paths, hash_text(0, path)) && use != MOVES) return false;
    if (is_in_new_folder || faccessat(AT_FDCWD, path, F_OK, AT_SYMLINK_NOFOLLOW) < 0) {
        /* A path that was removed and is made again was reported at its removal. */
        if (use != REMOVES && !set_has(&reported, hash_text(REMOVES, path))) set_add(&new_paths, hash_text(0, path));
    }
    if ((is_in_new_folder && use != MOVES) || !set_add(&reported, hash_text(use, path))) return false;
    tell(path, strlen(path), "use %c", use);
    return !is_in_new_folder;
}

static bool report_change(pid_t thread, char *path, enum use use) {
    if (is_within(path, "/proc") || is_device(path) || is_within(path, SANDBOX_DIR)) return false;
    strcpy(changed_path, path);
    bool must_wait = is_collecting && must_be_saved(path, use);
    size_t length = strlen(workspace);
    bool is_inside = is_within(path, workspace) && path[length];
    char program[PROGRAM_SIZE], data[PROGRAM_SIZE + FULL_PATH_SIZE];
    pid_t process = process_of(thread, program);
    const char *shown = is_inside ? path + length + 1 : path;
    report_writer(thread, process);
    tell(data, snprintf(data, sizeof data, "%s%c%s", program, 0, shown), "touch %d %d", process, thread);
    unsigned command = command_of(process);
    if (command) tell(shown, strlen(shown), "command-changed %u", command);
    return must_wait;
}

/* Takes the links out of all but the last name. */
static bool resolve_folder(char path[FULL_PATH_SIZE]) {
    char folder[PATH_MAX], name[NAME_MAX + 1], *last = strrchr(path, '/');
    if (!last[1] || snprintf(name, sizeof name, "%s", last + 1) > NAME_MAX) return false;
    if (!strcmp(name, ".") || !strcmp(name, "..")) return realpath(path, folder) && strcpy(path, folder);
    last[1] = 0;
    if (!realpath(path, folder)) return false;
    snprintf(path, FULL_PATH_SIZE, "%s/%s", folder[1] ? folder : "", name);
    return true;
}

bool note_change(const struct target *target, enum use use, bool follows_links) {
    char path[FULL_PATH_SIZE], link[PATH_MAX];
    changed_path[0] = 0;
    note_input(target, use);
    if (!full_path(target, path) || is_device(path) || is_within(path, "/proc")) return false;
    change_count++;
    /* The links on the way are needed in a replay too. */
    char given[FULL_PATH_SIZE];
    strcpy(given, path);
    /* A link may lead to a file that the call is about to make. */
    for (int depth = 0; depth < 40; depth++) {
        if (!resolve_folder(path)) return false;
        ssize_t length = follows_links ? readlink(path, link, sizeof link - 1) : -1;
        if (length < 0) break;
        link[length] = 0;
        strcpy(link[0] == '/' ? path : strrchr(path, '/') + 1, link);
    }
    gather_reports();
    bool must_wait = report_change(target->thread, path, use);
    if (is_collecting && strcmp(given, path) && set_add(&reported, hash_text(LOOKS, given)))
        tell(given, strlen(given), "use %c", LOOKS);
    send_gathered_reports();
    return must_wait;
}

void hold_until_saved(uint64_t call) {
    if (held_count == MAX_HELD || control_socket < 0) {
        let_through(call);
        return;
    }
    held[held_count++] = call;
    tell(NULL, 0, "held %lld", (long long)call);
}

void release_call(uint64_t call) {
    for (int index = 0; index < held_count; index++)
        if (held[index] == call) let_through(call), held[index] = held[--held_count];
}

void forget_uses(void) {
    while (held_count) let_through(held[--held_count]);
    set_clear(&reported), set_clear(&new_paths), set_clear(&seen_in_sandbox);
    is_collecting = false;
}
