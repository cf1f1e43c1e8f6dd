/* Works out which file a call means, and keeps sets of paths. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "files.h"

#define SHARED_MEMORY "/dev/shm"

static struct set quiet_folders;

bool is_within(const char *path, const char *folder) {
    size_t length = strlen(folder);
    return !strncmp(path, folder, length) && (path[length] == '/' || !path[length]);
}

/* /proc/self would be ours. Claude Code makes its edits through /proc/self/fd/N/NAME. */
static const char *take_magic_link(pid_t thread, const char *name, char link[64]) {
    int process = thread, descriptor, end = 0;
    if (strncmp(name, "/proc/", 6) && strncmp(name, "/dev/fd/", 8)) return NULL;
    if (!strncmp(name, "/dev/", 5)) end = 4;
    else if (is_within(name, "/proc/self")) end = 10;
    else if (is_within(name, "/proc/thread-self")) end = 17;
    else if (sscanf(name, "/proc/%d%n", &process, &end) != 1) return NULL;
    const char *rest = name + end;
    if (sscanf(rest, "/fd/%d%n", &descriptor, &end) != 1)
        end = is_within(rest, "/cwd") ? 4 : is_within(rest, "/root") ? 5 : 0;
    if (!end || end > 16) return NULL;
    snprintf(link, 64, "/proc/%d%.*s", process, end, rest);
    return rest + end;
}

/* Returns the rest of the name, which starts at `link`; or at the root, if that is left empty. */
static const char *split(const struct target *target, char link[64]) {
    const char *rest = take_magic_link(target->thread, target->name, link);
    if (rest) return rest;
    if (target->name[0] == '/') link[0] = 0;
    else if (target->folder == AT_FDCWD) snprintf(link, 64, "/proc/%d/cwd", target->thread);
    else snprintf(link, 64, "/proc/%d/fd/%d", target->thread, target->folder);
    return target->name;
}

static const char *separator(const char *rest) { return rest[0] && rest[0] != '/' ? "/" : ""; }

bool full_path(const struct target *target, char path[FULL_PATH_SIZE]) {
    char link[64], folder[PATH_MAX] = "";
    const char *rest = split(target, link);
    if (link[0] && (read_link(folder, sizeof folder, "%s", link) <= 0 || folder[0] != '/')) return false;
    if (!strcmp(folder, "/") && rest[0]) folder[0] = 0;
    size_t length = snprintf(path, FULL_PATH_SIZE, "%s%s%s", folder, separator(rest), rest);
    while (length > 1 && path[length - 1] == '/') path[--length] = 0;
    if (length) rename_as_here(target, path);
    return length;
}

void path_from_here(const struct target *target, char path[FULL_PATH_SIZE]) {
    char link[64];
    const char *rest = split(target, link);
    if (!link[0]) snprintf(link, sizeof link, "/proc/%d/root", target->thread);
    snprintf(path, FULL_PATH_SIZE, "%s%s%s", link, separator(rest), rest);
}

uint64_t hash_text(uint64_t seed, const char *text) {
    uint64_t hash = EMPTY_TEXT_HASH + seed * 0x9e3779b97f4a7c15;
    while (*text) hash = hash_byte(hash, *text++);
    return hash;
}

static uint64_t *slot_of(const struct set *set, uint64_t hash) {
    size_t index = (hash ^ hash >> 32) % set->size;
    while (set->slots[index] && set->slots[index] != (hash | 1)) index = (index + 1) % set->size;
    return set->slots + index;
}

bool set_has(const struct set *set, uint64_t hash) { return set->count && *slot_of(set, hash | 1); }

bool set_add(struct set *set, uint64_t hash) {
    if (set_has(set, hash)) return false;
    if (2 * set->count >= set->size) {
        struct set larger = {calloc(4 * set->size + 1023, sizeof hash), 4 * set->size + 1023, set->count};
        if (!larger.slots) die("remembering a path");
        for (size_t index = 0; index < set->size; index++)
            if (set->slots[index]) *slot_of(&larger, set->slots[index]) = set->slots[index];
        free(set->slots);
        *set = larger;
    }
    *slot_of(set, hash | 1) = hash | 1, set->count++;
    return true;
}

void set_clear(struct set *set) { free(set->slots), *set = (struct set){0}; }

void publish_quiet_folders(void) {
    int count = 0;
    /* The library keeps from us a stat() in a folder that it is told of. */
    for (size_t index = 0; page && !notes_inputs && index < quiet_folders.size && count < MOST_QUIET_FOLDERS; index++)
        if (quiet_folders.slots[index]) page->quiet_folders[count++] = quiet_folders.slots[index];
    if (page && count < MOST_QUIET_FOLDERS) page->quiet_folders[count] = 0;
}

void add_quiet_folders(const char *paths, size_t size) {
    for (const char *path = paths; path < paths + size; path += strlen(path) + 1)
        set_add(&quiet_folders, hash_text(0, path));
    publish_quiet_folders();
}

void forget_quiet_folders(void) { set_clear(&quiet_folders), publish_quiet_folders(); }

bool is_device(const char *path) {
    /* Runtimes and browsers name these at random, and may remove them only after the agent has ended.
     * The last is a warm agent's note to the runner. */
    static const char *const UNNAMED[] = {"sem.", "psm_", "torch_", "__KMP_", ".org.chromium.", ".com.google.",
                                          "org.mozilla.", "PostgreSQL.", ".replay-notes", NULL};
    if (!is_within(path, SHARED_MEMORY)) return is_within(path, "/dev");
    const char *name = path + strlen(SHARED_MEMORY);
    for (const char *const *start = UNNAMED; *name && *start; start++)
        if (!strncmp(name + 1, *start, strlen(*start))) return true;
    return false;
}

/* Only what lies inside one: the folder's own status shows in its parent's listing. */
bool is_quiet(const char *path) {
    if (is_within(path, "/proc") || is_within(path, "/sys") || is_device(path) || is_within(path, SANDBOX_DIR))
        return true;
    if (strstr(path, "/..")) return false;
    uint64_t hash = hash_text(0, "");
    for (const char *next = path; *next; hash = hash_byte(hash, *next++))
        if (*next == '/' && set_has(&quiet_folders, hash)) return true;
    return false;
}
