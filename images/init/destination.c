/* Tells the agent's own addresses from the world's, and reports those that nothing can carry. */
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/openat2.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "files.h"
#include "network.h"

#define LISTENING 0x0A

bool read_address_at(pid_t thread, uint64_t place, size_t size, union address *address) {
    if (size > sizeof address->local) size = sizeof address->local;
    memset(address, 0, sizeof *address);
    return read_memory(thread, place, address, size) == (ssize_t)size;
}

bool read_address(const struct seccomp_notif *call, int argument, union address *address) {
    return read_address_at(call->pid, call->data.args[argument], (uint32_t)call->data.args[argument + 1], address);
}

bool describe(const union address *address, struct destination *to) {
    struct in_addr v4 = address->v4.sin_addr;
    const struct in6_addr *v6 = &address->v6.sin6_addr;
    to->port = ntohs(address->v4.sin_port);
    if (address->any.sa_family == AF_INET6 && !IN6_IS_ADDR_V4MAPPED(v6)) {
        to->loopback = IN6_IS_ADDR_LOOPBACK(v6) || IN6_IS_ADDR_UNSPECIFIED(v6);
        inet_ntop(AF_INET6, v6, to->ip, sizeof to->ip);
        strcpy(to->host, to->ip);
        if (IN6_IS_ADDR_LINKLOCAL(v6)) sprintf(to->ip + strlen(to->ip), "%%%u", address->v6.sin6_scope_id);
        return true;
    }
    if (address->any.sa_family == AF_INET6) memcpy(&v4, v6->s6_addr + 12, sizeof v4);
    else if (address->any.sa_family != AF_INET) return false;
    inet_ntop(AF_INET, &v4, to->ip, sizeof to->ip);
    const char *name = !is_watching ? name_of(v4) : strcmp(to->ip, HOOKS_ADDRESS) ? NULL : HOOKS_HOST;
    to->loopback = !name && (ntohl(v4.s_addr) >> 24 == 127 || !v4.s_addr);
    return strcpy(to->host, name ? name : to->ip);
}

bool describe_local(pid_t thread, const union address *address, struct destination *to) {
    const char *name = address->terminated + offsetof(struct sockaddr_un, sun_path);
    struct target target = {thread, AT_FDCWD, ""};
    char path[FULL_PATH_SIZE];
    if (address->any.sa_family != AF_UNIX) return false;
    strcpy(target.name, name);
    if (!name[0]) sprintf(path, "@%s", name + 1);
    else if (!full_path(&target, path) || strlen(path) >= sizeof to->ip) return false;
    *to = (struct destination){0};
    strcpy(to->ip, path);
    return strcat(strcpy(to->host, UNIX_PREFIX), path);
}

uint64_t hash_destination(const struct destination *to) {
    return hash_text(to->port, strcmp(to->host, "::1") ? to->host : "127.0.0.1");
}

bool shares_our(pid_t thread, const char *kind) {
    char ours[64], theirs[64];
    read_link(ours, sizeof ours, "/proc/self/ns/%s", kind);
    return read_link(theirs, sizeof theirs, "/proc/%d/ns/%s", thread, kind) <= 0 || !strcmp(ours, theirs);
}

ino_t inode_of(pid_t thread, int descriptor) {
    char target[64];
    read_link(target, sizeof target, "/proc/%d/fd/%d", thread, descriptor);
    return strncmp(target, "socket:[", 8) ? 0 : strtoull(target + 8, NULL, 10);
}

bool has_protocol(const struct seccomp_notif *call, const char *part) {
    char path[64], protocol[32] = "";
    snprintf(path, sizeof path, "/proc/%d/fd/%d", call->pid, (int)call->data.args[0]);
    getxattr(path, "system.sockprotoname", protocol, sizeof protocol - 1);
    return strstr(protocol, part);
}

int dial_loopback(int family, in_port_t port, int type) {
    union address address = {.v4 = {AF_INET, port, {htonl(INADDR_LOOPBACK)}, {0}}};
    int yes = 1, no = 0, end = socket(family, type | SOCK_CLOEXEC, 0);
    if (family == AF_INET6) {
        address.v6 = (struct sockaddr_in6){.sin6_family = AF_INET6, .sin6_port = port};
        inet_pton(AF_INET6, "::ffff:127.0.0.1", &address.v6.sin6_addr);
        setsockopt(end, IPPROTO_IPV6, IPV6_V6ONLY, &no, sizeof no);
    }
    setsockopt(end, IPPROTO_TCP, TCP_NODELAY, &yes, sizeof yes);
    if (connect(end, &address.any, sizeof address.v6) == 0 || errno == EINPROGRESS) return end;
    close(end);
    return -1;
}

static void mark_listed(const char *table, bool ports[65536]) {
    FILE *file = fopen(table, "re");
    if (!file) return;
    char line[256];
    for (unsigned port, state; fgets(line, sizeof line, file);) {
        if (sscanf(line, "%*d: %*[0-9A-F]:%x %*s %x", &port, &state) != 2) continue;
        if (state != LISTENING) break; /* listeners come first */
        ports[port & 0xffff] = true;
    }
    fclose(file);
}

void mark_listening(bool ports[65536]) {
    memset(ports, 0, 65536);
    mark_listed("/proc/net/tcp", ports);
    mark_listed("/proc/net/tcp6", ports);
}

/* Reading the socket tables takes milliseconds, so a bind rules out the common case first. */
bool agent_listens_on(unsigned port) {
    int yes = 1, no = 0, probe = socket(AF_INET6, SOCK_STREAM | SOCK_CLOEXEC, 0);
    struct sockaddr_in6 any = {.sin6_family = AF_INET6, .sin6_port = htons(port)};
    setsockopt(probe, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);
    setsockopt(probe, IPPROTO_IPV6, IPV6_V6ONLY, &no, sizeof no);
    bool unused = bind(probe, (void *)&any, sizeof any) == 0;
    close(probe);
    if (unused) return false;
    static bool listening[65536];
    mark_listening(listening);
    return listening[port & 0xffff];
}

static void report(const char *verb, pid_t thread, const char *protocol, const char *where, unsigned port) {
    char program[PROGRAM_SIZE], data[PATH_MAX];
    pid_t process = process_of(thread, program);
    int size = snprintf(data, sizeof data, "%s%c%s", program, 0, where);
    tell(data, size, "%s %d %s %u", verb, process, protocol, port);
}

void report_blocked(pid_t thread, const char *protocol, const char *where, unsigned port) {
    report("blocked", thread, protocol, where, port);
}

void report_passed(pid_t thread, const char *protocol, const struct destination *to) {
    report("passed", thread, protocol, to->host, to->port);
}

/* Whatever comes from the host is mounted read-only, but a socket there could still be dialled. */
bool block_host_socket(const struct seccomp_notif *call, const union address *address) {
    const char *name = address->terminated + offsetof(struct sockaddr_un, sun_path);
    if (address->any.sa_family != AF_UNIX || !name[0]) return false;
    char folder[64];
    struct statvfs mount;
    snprintf(folder, sizeof folder, "/proc/%d/cwd", call->pid);
    /* /proc/self would be ours and not the caller's, so such links are not followed. */
    struct open_how how = {.flags = O_PATH | O_CLOEXEC, .resolve = RESOLVE_NO_MAGICLINKS};
    int base = open(folder, O_PATH | O_CLOEXEC);
    int target = syscall(SYS_openat2, base, name, &how, sizeof how), error = errno;
    bool is_own = target >= 0 && !fstatvfs(target, &mount) && !(mount.f_flag & ST_RDONLY);
    close(base), close(target);
    if (is_own) return false;
    if (target < 0 && (error == ENOENT || error == ENOTDIR)) {
        answer_syscall(call->id, error);
        return true;
    }
    report_blocked(call->pid, "unix", name, 0);
    answer_syscall(call->id, EACCES);
    return true;
}
