/* Tells a watched agent's own servers from the other servers of the same machine. */
#include <arpa/inet.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "files.h"
#include "network.h"

#define LISTENING 0x0A

/* The inodes of sockets that the agent has listened on; and the files or names of its Unix ones. */
static struct set listeners, local_names;

static uint64_t key_of_local(const char *name, const char *path) {
    struct stat status;
    if (name[0] == '@') return hash_text(0, name);
    return stat(path, &status) ? 0 : hash_text(status.st_dev * 1000003 + status.st_ino, "file");
}

static void note_local_name(pid_t thread, ino_t inode) {
    char line[512], path[FULL_PATH_SIZE];
    struct target target = {thread, AT_FDCWD, ""};
    FILE *table = fopen("/proc/net/unix", "re");
    for (unsigned long listed; table && fgets(line, sizeof line, table);) {
        if (sscanf(line, "%*s %*s %*s %*s %*s %*s %lu %255[^\n]", &listed, target.name) != 2 || listed != inode)
            continue;
        path_from_here(&target, path);
        set_add(&local_names, key_of_local(target.name, path));
    }
    if (table) fclose(table);
}

void note_listener(const struct seccomp_notif *call) {
    ino_t inode = inode_of(call->pid, call->data.args[0]);
    if (has_protocol(call, "UNIX")) note_local_name(call->pid, inode);
    else set_add(&listeners, hash_text(inode, "socket"));
}

bool is_own_local_socket(const char *name) {
    return local_names.count && set_has(&local_names, key_of_local(name, name));
}

/* Only an address of this machine's can be bound. */
bool is_local(const struct destination *to) {
    union address address = {0};
    if (to->loopback) return true;
    if (inet_pton(AF_INET, to->ip, &address.v4.sin_addr) == 1) address.any.sa_family = AF_INET;
    else if (inet_pton(AF_INET6, to->ip, &address.v6.sin6_addr) == 1) address.any.sa_family = AF_INET6;
    int probe = socket(address.any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    bool is_bound = !bind(probe, &address.any, sizeof address.v6);
    close(probe);
    return is_bound;
}

/* The kernel's tables spell an address as words in hex. */
static bool takes(const char *spelled, const struct destination *to) {
    union address address = {.any.sa_family = strlen(spelled) == 8 ? AF_INET : AF_INET6};
    uint32_t *words = strlen(spelled) == 8 ? &address.v4.sin_addr.s_addr : address.v6.sin6_addr.s6_addr32;
    struct destination bound;
    if (!spelled[strspn(spelled, "0")]) return true;
    for (size_t index = 0; index < strlen(spelled) / 8; index++) sscanf(spelled + 8 * index, "%8x", words + index);
    if (!describe(&address, &bound)) return false;
    /* A client of `localhost` tries both of its addresses. */
    bool both_are_localhost = strstr(" 127.0.0.1 ::1 ", bound.ip) && strstr(" 127.0.0.1 ::1 0.0.0.0 :: ", to->ip);
    return !strcmp(bound.ip, to->ip) || (bound.loopback && to->loopback && both_are_localhost);
}

static bool any_listed(const char *path, const struct destination *to, bool (*is_own)(unsigned, ino_t)) {
    char line[256], spelled[33];
    unsigned long inode;
    bool is_found = false;
    FILE *table = fopen(path, "re");
    for (unsigned port, state; table && !is_found && fgets(line, sizeof line, table);)
        is_found = sscanf(line, "%*d: %32[0-9A-F]:%x %*s %x %*s %*s %*s %*s %*s %lu", spelled, &port, &state,
                          &inode) == 4 && port == to->port && takes(spelled, to) && is_own(state, inode);
    if (table) fclose(table);
    return is_found;
}

static bool was_listened_on(unsigned state, ino_t inode) {
    return state == LISTENING && set_has(&listeners, hash_text(inode, "socket"));
}

bool is_own_listener(const struct destination *to) {
    return listeners.count && is_local(to) &&
           (any_listed("/proc/net/tcp", to, was_listened_on) || any_listed("/proc/net/tcp6", to, was_listened_on));
}

static bool is_held_by_agent(unsigned state, ino_t inode) {
    char path[64];
    bool is_held = false;
    DIR *processes = opendir("/proc");
    (void)state;
    for (pid_t process; (process = next_process(processes));) {
        snprintf(path, sizeof path, "/proc/%d/fd", process);
        DIR *folder = is_held ? NULL : opendir(path);
        for (struct dirent *entry; folder && (entry = readdir(folder));)
            is_held |= inode_of(process, atoi(entry->d_name)) == inode;
        if (folder) closedir(folder);
    }
    return is_held;
}

bool is_own_datagram_port(const struct destination *to) {
    return is_local(to) &&
           (any_listed("/proc/net/udp", to, is_held_by_agent) || any_listed("/proc/net/udp6", to, is_held_by_agent));
}
