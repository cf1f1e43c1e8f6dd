/* Between runs: empties the scratch folders, and tells whether anything else has changed. */
#include <dirent.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "init.h"

bool has_lasting_state;

static bool is_own_entry(int folder, const char *name, dev_t device, struct stat *status) {
    return strcmp(name, ".") && strcmp(name, "..") &&
           !fstatat(folder, name, status, AT_SYMLINK_NOFOLLOW) && status->st_dev == device;
}

static void empty_at(int descriptor, dev_t device) {
    DIR *folder = fdopendir(descriptor);
    if (!folder) return;
    for (struct dirent *entry; (entry = readdir(folder));) {
        const char *name = entry->d_name;
        struct stat status;
        if (!is_own_entry(descriptor, name, device, &status)) continue;
        if (S_ISDIR(status.st_mode)) {
            fchmodat(descriptor, name, status.st_mode | S_IRWXU, 0);
            empty_at(openat(descriptor, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW), device);
        }
        unlinkat(descriptor, name, S_ISDIR(status.st_mode) ? AT_REMOVEDIR : 0);
    }
    closedir(folder);
}

void empty_folder(const char *path) {
    struct stat status;
    if (stat(path, &status) == 0) empty_at(open(path, O_RDONLY | O_DIRECTORY), status.st_dev);
}

static uint64_t fingerprint_at(int descriptor, dev_t device) {
    DIR *folder = fdopendir(descriptor);
    uint64_t sum = 0;
    for (struct dirent *entry; folder && (entry = readdir(folder));) {
        const char *name = entry->d_name;
        struct stat status = {0};
        if (!strcmp(name, "..")) continue;
        bool is_own = is_own_entry(descriptor, name, device, &status);
        if (!strcmp(name, ".")) fstat(descriptor, &status), sum += status.st_mode;
        uint64_t hash = is_own ? status.st_mode : 1;
        for (const char *next = name; *next; next++) hash = (hash ^ *next) * 1099511628211;
        if (is_own && S_ISDIR(status.st_mode))
            hash *= 2 * fingerprint_at(openat(descriptor, name, O_RDONLY | O_DIRECTORY), device) + 1;
        sum += hash;
    }
    if (folder) closedir(folder);
    return sum;
}

static uint64_t fingerprint(const char *path) {
    struct stat status;
    return stat(path, &status) ? 0 : fingerprint_at(open(path, O_RDONLY | O_DIRECTORY), status.st_dev);
}

/* What is left are the folders that lead to mounts. The runner compares them with how they began. */
void reset_sandbox(const char *paths, size_t size) {
    uint64_t left = fingerprint("/dev") + fingerprint("/dev/mqueue");
    for (const char *path = paths; path < paths + size; path += strlen(path) + 1) {
        empty_folder(path);
        left = left * 1000003 + fingerprint(path);
    }
    tell(NULL, 0, "reset %llu %d", (unsigned long long)left, has_lasting_state);
}
