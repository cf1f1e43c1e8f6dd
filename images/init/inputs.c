/* Notes every path that a replayed agent asks about, also in vain, so that a sweep can tell later
 * whether anything that the run used has changed. The notes go to the runner when the run ends. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "files.h"

#define MOST_NOTES (8 << 20)
#define MOST_LINKS 40

bool notes_inputs;

static struct set noted;
static char *notes;
static size_t notes_size;
static bool has_gap, has_own_links;

static bool add(char letter, const char *path) {
    if (!set_add(&noted, hash_text(letter, path))) return false;
    if (!notes && !(notes = malloc(MOST_NOTES))) die("noting a path");
    if (notes_size + strlen(path) + 2 > MOST_NOTES) has_gap = true;
    else notes_size += sprintf(notes + notes_size, "%c%s", letter, path) + 1;
    return true;
}

void note_links_may_have_changed(void) { has_own_links = true; }

/* Notes a path again with each link on its way replaced. The runner cannot follow one that the run removes. */
static void note_through_links(char letter, const char *given) {
    char path[FULL_PATH_SIZE], link[PATH_MAX], rest[FULL_PATH_SIZE];
    strcpy(path, given);
    char *name = path + 1;
    for (int followed = 0; *name && followed < MOST_LINKS;) {
        char *end = strchrnul(name, '/'), separator = *end;
        *end = 0;
        ssize_t length = readlink(path, link, sizeof link - 1);
        *end = separator;
        if (length <= 0) {
            name = end + !!separator;
            continue;
        }
        link[length] = 0, strcpy(rest, end), followed++;
        if (link[0] == '/') name = path;
        size_t room = path + sizeof path - name;
        if ((size_t)snprintf(name, room, "%s%s", link, rest) >= room) return (void)(has_gap = true);
        if (is_within(path, "/proc") || is_within(path, "/sys") || is_device(path)) return;
        add(letter, path);
        name += name == path;
    }
}

void note_input(const struct target *target, enum use use) {
    char path[FULL_PATH_SIZE], here[FULL_PATH_SIZE], letter = use == LISTS ? LISTS : READS;
    if (!notes_inputs || !full_path(target, path)) return;
    has_gap |= has_own_mounts; /* its paths are not ours */
    if (is_within(path, "/proc") || is_within(path, "/sys") || is_device(path)) return;
    if (has_own_links) note_through_links(letter, path);
    if (!add(letter, path)) return;
    path_from_here(target, here);
    int file = open(here, O_PATH | O_CLOEXEC);
    if (file < 0) return;
    if (read_link(here, sizeof here, "/proc/self/fd/%d", file) > 0) add(letter, here); /* where links led */
    close(file);
}

void report_inputs(void) {
    if (notes_inputs) tell(notes, notes_size, "inputs %d", has_gap);
    set_clear(&noted), notes_size = 0, has_gap = has_own_links = false;
}
