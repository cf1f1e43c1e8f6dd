/* Tells the agent's own addresses from the world's, and reports those that nothing can carry. */
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <string.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "destination.h"

#define LISTENING 0x0A

bool read_address(const struct seccomp_notif *call, int argument, union address *address) {
    size_t size = (uint32_t)call->data.args[argument + 1];
    if (size > sizeof address->local) size = sizeof address->local;
    memset(address, 0, sizeof *address);
    return read_memory(call->pid, call->data.args[argument], address, size) == (ssize_t)size;
}

bool describe(const union address *address, struct destination *to) {
    struct in_addr v4 = address->v4.sin_addr;
    const struct in6_addr *v6 = &address->v6.sin6_addr;
    to->port = ntohs(address->v4.sin_port);
    if (address->any.sa_family == AF_INET6 && !IN6_IS_ADDR_V4MAPPED(v6)) {
        to->loopback = IN6_IS_ADDR_LOOPBACK(v6) || IN6_IS_ADDR_UNSPECIFIED(v6);
        return inet_ntop(AF_INET6, v6, to->host, sizeof to->host);
    }
    if (address->any.sa_family == AF_INET6) memcpy(&v4, v6->s6_addr + 12, sizeof v4);
    else if (address->any.sa_family != AF_INET) return false;
    const char *name = name_of(v4);
    to->loopback = !name && (ntohl(v4.s_addr) >> 24 == 127 || !v4.s_addr);
    if (name) return strcpy(to->host, name);
    return inet_ntop(AF_INET, &v4, to->host, sizeof to->host);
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

void report_blocked(pid_t thread, const char *protocol, const char *where, unsigned port) {
    char program[PROGRAM_SIZE], data[PATH_MAX];
    pid_t process = process_of(thread, program);
    int size = snprintf(data, sizeof data, "%s%c%s", program, 0, where);
    tell(data, size, "blocked %d %s %u", process, protocol, port);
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

static bool receives_datagrams(unsigned port) {
    int no = 0, probe = socket(AF_INET6, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    union address any = {.v6 = {.sin6_family = AF_INET6, .sin6_port = htons(port)}};
    if (probe >= 0) {
        setsockopt(probe, IPPROTO_IPV6, IPV6_V6ONLY, &no, sizeof no);
    } else { /* a kernel without IPv6 */
        probe = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
        any.v4.sin_family = AF_INET;
    }
    bool is_taken = bind(probe, &any.any, sizeof any.v6) < 0 && errno == EADDRINUSE;
    close(probe);
    return port == 53 || is_taken;
}

void on_datagram(const struct seccomp_notif *call) {
    union address address;
    struct destination to;
    if (read_address(call, 4, &address)) {
        if (block_host_socket(call, &address)) return;
        if (describe(&address, &to) && !(to.loopback && receives_datagrams(to.port)))
            report_blocked(call->pid, "udp", to.host, to.port);
    }
    let_through(call->id);
}
