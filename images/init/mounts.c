/* Gives our name for a path that a caller reaches through mounts of its own, in a sandbox that the
 * agent has started. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "files.h"

#define KEPT_ANSWERS 1024
#define KEPT_DEVICES 61

bool has_own_mounts;

/* A folder's path here, or NULL if only the agent's sandbox has it. */
static struct answer {
    dev_t device;
    ino_t inode;
    char *path;
} answers[KEPT_ANSWERS];
static dev_t foreign_devices[KEPT_DEVICES]; /* those that only the agent's sandbox has mounted */

struct mount {
    long long id;
    char device[32], root[PATH_MAX], point[PATH_MAX];
};

/* Undoes the table's octal escapes. The root folder becomes empty, so that paths can be joined. */
static void tidy(char *path) {
    char *out = path;
    unsigned code;
    for (const char *next = path; *next; next++)
        if (*next == '\\' && sscanf(next + 1, "%3o", &code) == 1) *out++ = code, next += 3;
        else *out++ = *next;
    *(out == path + 1 ? path : out) = 0;
}

static FILE *open_table(pid_t process) {
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/mountinfo", process);
    return fopen(path, "re");
}

static bool next_mount(FILE *table, struct mount *mount) {
    if (!table || fscanf(table, "%lld %*d %31s %4095s %4095s%*[^\n]", &mount->id, mount->device, mount->root,
                         mount->point) != 4)
        return false;
    return tidy(mount->root), tidy(mount->point), true;
}

static bool is_same(const char *path, const struct stat *wanted) {
    struct stat found;
    return !stat(path[0] ? path : "/", &found) && found.st_dev == wanted->st_dev && found.st_ino == wanted->st_ino;
}

/* Finds the folder's mount in the caller's table, and the folder's path within that file system. */
static bool locate(pid_t thread, int folder, struct mount *mount, char inner[FULL_PATH_SIZE]) {
    char text[PATH_MAX];
    if (read_file(text, sizeof text, "/proc/self/fdinfo/%d", folder) <= 0) return false;
    long long id = status_field(text, "mnt_id:");
    FILE *table = open_table(thread);
    bool is_found = false;
    while (!is_found && next_mount(table, mount)) is_found = mount->id == id;
    if (table) fclose(table);
    if (!is_found || read_link(text, sizeof text, "/proc/self/fd/%d", folder) <= 0 || !is_within(text, mount->point))
        return false;
    snprintf(inner, FULL_PATH_SIZE, "%s%s", mount->root, text[1] ? text + strlen(mount->point) : "");
    return true;
}

static bool find_here(pid_t thread, int folder, const struct stat *status, char found[FULL_PATH_SIZE]) {
    struct mount theirs, ours;
    char inner[FULL_PATH_SIZE];
    if (foreign_devices[status->st_dev % KEPT_DEVICES] == status->st_dev) return false;
    if (!locate(thread, folder, &theirs, inner)) return false;
    FILE *table = open_table(getpid());
    bool is_found = false, has_device = !table;
    while (!is_found && next_mount(table, &ours)) {
        if (strcmp(ours.device, theirs.device)) continue;
        has_device = true;
        is_found = is_within(inner, ours.root) &&
                   snprintf(found, FULL_PATH_SIZE, "%s%s", ours.point, inner + strlen(ours.root)) < PATH_MAX &&
                   is_same(found, status);
    }
    if (table) fclose(table);
    if (!has_device) foreign_devices[status->st_dev % KEPT_DEVICES] = status->st_dev;
    return is_found;
}

/* Reading two tables of mounts is slow, and a sandbox asks about the same few folders hundreds of times. */
static bool recall_or_find(pid_t thread, int folder, const struct stat *status, char found[FULL_PATH_SIZE]) {
    struct answer *known = &answers[(status->st_dev * 31 + status->st_ino) % KEPT_ANSWERS];
    bool is_known = known->device == status->st_dev && known->inode == status->st_ino;
    if (is_known && (!known->path || is_same(known->path, status))) return known->path && strcpy(found, known->path);
    bool is_found = find_here(thread, folder, status, found);
    free(known->path);
    *known = (struct answer){status->st_dev, status->st_ino, is_found ? strdup(found) : NULL};
    return is_found;
}

void note_own_mounts(void) {
    has_own_mounts = true;
    /* The numbers of a file system that has gone are given to the next. */
    memset(foreign_devices, 0, sizeof foreign_devices);
    for (int index = 0; index < KEPT_ANSWERS; index++)
        if (!answers[index].path) answers[index].device = 0;
}

void rename_as_here(const struct target *target, char path[FULL_PATH_SIZE]) {
    char theirs[FULL_PATH_SIZE], name[NAME_MAX + 2], *last = strrchr(path, '/');
    struct stat status;
    if (!has_own_mounts || is_within(path, "/proc") || is_within(path, "/dev")) return;
    path_from_here(target, theirs);
    for (size_t end = strlen(theirs); theirs[end - 1] == '/';) theirs[--end] = 0;
    /* A call on a descriptor names no last part, and the whole path is then that of the folder. */
    if (!target->name[0] || strcmp(strrchr(theirs, '/'), last)) last = strchr(path, 0);
    else *strrchr(theirs, '/') = 0;
    if (snprintf(name, sizeof name, "%s", last) >= (int)sizeof name) return;
    int folder = open(theirs, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0) return;
    *last = 0;
    if (!fstat(folder, &status) && !is_same(path, &status) && recall_or_find(target->thread, folder, &status, theirs))
        strcpy(path, theirs);
    strcat(path, name[0] || path[0] ? name : "/");
    close(folder);
}
