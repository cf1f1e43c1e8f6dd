/* Lists a folder in a replay in the order that it had in the recording.
 *
 * Each name has a rank that never changes, and the rank of the last name given is kept as the
 * position of the caller's descriptor. So files may come and go between two calls, as on a disk. */
#include <fcntl.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "files.h"

#define FIRST_UNKNOWN_RANK (1 << 24)
#define UNKNOWN_RANKS (1 << 30)
#define MAX_ANSWER 65536

static struct ranked { uint64_t hash; int64_t rank; } *ranks;
static size_t rank_count;
static struct set folders;

struct entry {
    int64_t rank;
    ino_t inode;
    unsigned char type;
    char name[NAME_MAX + 1];
};

static int by_hash(const void *first, const void *second) { return memcmp(first, second, sizeof(uint64_t)); }

static int by_rank(const void *first, const void *second) {
    int64_t difference = ((const struct entry *)first)->rank - ((const struct entry *)second)->rank;
    return (difference > 0) - (difference < 0);
}

/* `data` has each folder's path and then its names, each ended by a NUL. Only a path has a slash. */
void load_listings(const char *data, size_t size) {
    uint64_t folder = 0;
    int64_t rank = 0;
    forget_listings();
    if (!(ranks = calloc(size / 2 + 1, sizeof *ranks))) die("reading the listings");
    for (const char *name = data; name < data + size; name += strlen(name) + 1)
        if (name[0] == '/') set_add(&folders, folder = hash_text(0, name)), rank = 0;
        else if (name[0]) ranks[rank_count++] = (struct ranked){hash_text(folder, name), ++rank};
    qsort(ranks, rank_count, sizeof *ranks, by_hash);
}

void forget_listings(void) { free(ranks), ranks = NULL, rank_count = 0, set_clear(&folders); }

static int64_t rank_of(uint64_t folder, const char *name) {
    uint64_t hash = hash_text(folder, name);
    const struct ranked *found = bsearch(&hash, ranks, rank_count, sizeof *ranks, by_hash);
    return found ? found->rank : FIRST_UNKNOWN_RANK + (int64_t)(hash % UNKNOWN_RANKS);
}

static struct entry *entries_after(int descriptor, uint64_t folder, int64_t position, size_t *count) {
    struct entry *entries = NULL;
    DIR *listing = fdopendir(openat(descriptor, ".", O_RDONLY | O_CLOEXEC));
    for (struct dirent *found; listing && (found = readdir(listing));) {
        int64_t rank = rank_of(folder, found->d_name);
        if (rank <= position) continue;
        if (!(*count & (*count - 1)) && !(entries = realloc(entries, (2 * *count + 1) * sizeof *entries)))
            die("listing a folder");
        entries[*count] = (struct entry){rank, found->d_ino, found->d_type, ""};
        strcpy(entries[(*count)++].name, found->d_name);
    }
    if (listing) closedir(listing);
    if (entries) qsort(entries, *count, sizeof *entries, by_rank);
    return entries;
}

static size_t pack(const struct entry *entries, size_t count, char *answer, size_t room, int64_t *position) {
    size_t used = 0, whole = 0;
    for (const struct entry *entry = entries; entry < entries + count; entry++) {
        size_t length = (offsetof(struct dirent64, d_name) + strlen(entry->name) + 8) & ~7;
        if (used + length > room) break;
        struct dirent64 record = {entry->inode, entry->rank, length, entry->type, ""};
        strcpy(record.d_name, entry->name);
        memcpy(answer + used, &record, length);
        used += length;
        /* Two new names may share a rank, and must then leave together. */
        if (entry + 1 == entries + count || entry[1].rank != entry->rank) whole = used, *position = entry->rank;
    }
    return whole;
}

bool answer_listing(const struct seccomp_notif *call, const struct target *target) {
    static char answer[MAX_ANSWER];
    char path[FULL_PATH_SIZE], info[256];
    if (!rank_count || !full_path(target, path) || !set_has(&folders, hash_text(0, path))) return false;
    uint64_t folder = hash_text(0, path);
    read_file(info, sizeof info, "/proc/%d/fdinfo/%d", call->pid, target->folder);
    const char *flags = strstr(info, "flags:");
    int64_t position = status_field(info, "pos:");
    size_t count = 0, room = (uint32_t)call->data.args[2];
    path_from_here(target, path);
    int descriptor = flags ? open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
    if (descriptor < 0) return false;
    struct entry *entries = entries_after(descriptor, folder, position, &count);
    size_t size = pack(entries, count, answer, room < sizeof answer ? room : sizeof answer, &position);
    struct seccomp_notif_addfd swap = {call->id, SECCOMP_ADDFD_FLAG_SETFD, descriptor, target->folder,
                                       strtol(flags + 6, NULL, 8) & O_CLOEXEC};
    bool is_answered = !count || (size && lseek(descriptor, position, SEEK_SET) == position &&
                                  write_memory(call->pid, call->data.args[1], answer, size) &&
                                  ioctl(notifications, SECCOMP_IOCTL_NOTIF_ADDFD, &swap) >= 0);
    if (is_answered) answer_value(call->id, size);
    free(entries), close(descriptor);
    return is_answered;
}
