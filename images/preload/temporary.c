/* Names of temporary files, which the C library would make from the time and an address. */
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "preload.h"

#define BLANKS "XXXXXX"
#define BLANK_COUNT 6
#define MOST_TRIES 100000

static const char LETTERS[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789";

/* A hash of the letters before the blanks. Digits are left out, as they may be a process's id. */
static uint32_t kind_of(const char *pattern, const char *blanks) {
    uint32_t hash = 0;
    for (const char *at = pattern; at < blanks; at++)
        if (*at == '/') hash = 0;
        else if (*at < '0' || *at > '9') hash = hash * 33 + (uint8_t)*at;
    return hash;
}

/* Returns the new file's descriptor, or 0 for a folder. */
static int create(char *pattern, int suffix, int flags, bool is_folder) {
    size_t length = strlen(pattern);
    if (suffix < 0 || length < (size_t)suffix + BLANK_COUNT) return errno = EINVAL, -1;
    char *blanks = pattern + length - suffix - BLANK_COUNT;
    if (strncmp(blanks, BLANKS, BLANK_COUNT)) return errno = EINVAL, -1;
    int saved = errno;
    uint32_t kind = kind_of(pattern, blanks);
    for (int tries = 0; tries < MOST_TRIES; tries++) {
        uint64_t number = draw_name(kind);
        for (int index = 0; index < BLANK_COUNT; index++, number /= sizeof LETTERS - 1)
            blanks[index] = LETTERS[number % (sizeof LETTERS - 1)];
        int result = is_folder ? mkdir(pattern, 0700)
                               : open(pattern, (flags & ~O_ACCMODE) | O_RDWR | O_CREAT | O_EXCL, 0600);
        if (result >= 0) errno = saved;
        if (result >= 0 || errno != EEXIST) return result;
    }
    return -1;
}

EXPORT int mkostemps(char *pattern, int suffix, int flags) {
    if (!pins_all_entropy()) return REAL(mkostemps)(pattern, suffix, flags);
    return create(pattern, suffix, flags, false);
}

EXPORT char *mkdtemp(char *pattern) {
    if (!pins_all_entropy()) return REAL(mkdtemp)(pattern);
    return create(pattern, 0, 0, true) < 0 ? NULL : pattern;
}

EXPORT int mkstemp(char *pattern) { return mkostemps(pattern, 0, 0); }
EXPORT int mkstemps(char *pattern, int suffix) { return mkostemps(pattern, suffix, 0); }
EXPORT int mkostemp(char *pattern, int flags) { return mkostemps(pattern, 0, flags); }
EXPORT int mkstemp64(char *pattern) { return mkostemps(pattern, 0, 0); }
EXPORT int mkstemps64(char *pattern, int suffix) { return mkostemps(pattern, suffix, 0); }
EXPORT int mkostemp64(char *pattern, int flags) { return mkostemps(pattern, 0, flags); }
EXPORT int mkostemps64(char *pattern, int suffix, int flags) { return mkostemps(pattern, suffix, flags); }
