/* Catches a child whose parent holds both ends of its conversation, as an MCP client does.
 *
 * If the runner wants the child tapped, its execve() is turned to this program, which then runs as
 * the shim: it gives its standard input and output to the proxy, takes pipes in their place, and
 * either executes the real program or, for a mock, only waits. The path is changed in a register
 * and not in memory, which a vforked child shares with its parent. */
#include <dirent.h>
#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <unistd.h>

#include "clocks.h"

#define MAX_TAPS 256
#define FIRST_TAP_ID (1u << 30) /* apart from the numbers of connections */
#define RESTART_CALL 513 /* the kernel's ERESTARTNOINTR */
#define RED_ZONE 128

enum mode { LEAVE, RELAY, MOCK };

static struct tap {
    enum { FREE, UNDECIDED, DECLINED, REDIRECTED, TAPPED } state;
    enum mode mode;
    unsigned id;
    pid_t process;
    long long born;
    uint64_t call;
    bool exists, has_left_shim;
    char path[PATH_MAX];
} taps[MAX_TAPS];

#define EACH_TAP(tap) for (struct tap *tap = taps; tap < taps + MAX_TAPS; tap++)

static unsigned tap_count;

static struct tap *tap_of(pid_t process, long long born) {
    EACH_TAP(tap)
        if (tap->state != FREE && tap->process == process && tap->born == born) return tap;
    return NULL;
}

static bool is_owner(const struct tap *tap, bool only_if_tapped) {
    return tap->state == TAPPED || (tap->state == UNDECIDED && !only_if_tapped);
}

static unsigned tap_above(pid_t process, bool only_if_tapped) {
    long long born;
    bool has_owner = false; /* most runs have none, and each step up reads a file of /proc */
    EACH_TAP(tap) has_owner |= is_owner(tap, only_if_tapped) && (!kill(tap->process, 0) || errno != ESRCH);
    for (pid_t next = process, parent; has_owner && next > 1 && lineage(next, &parent, &born); next = parent) {
        const struct tap *tap = tap_of(next, born);
        if (tap && is_owner(tap, only_if_tapped)) return tap->id;
    }
    return 0;
}

unsigned nearest_tap(pid_t process) { return tap_above(process, false); }

void announce_owner(pid_t process) {
    if (tap_count) tell(NULL, 0, "owner %d %u", process, tap_above(process, true));
}

static bool writes_to(pid_t process, const char *pipe) {
    char path[64], target[64], info[256];
    bool found = false;
    snprintf(path, sizeof path, "/proc/%d/fd", process);
    DIR *folder = opendir(path);
    for (struct dirent *entry; folder && !found && (entry = readdir(folder));) {
        read_link(target, sizeof target, "/proc/%d/fd/%.16s", process, entry->d_name);
        if (strcmp(target, pipe)) continue;
        read_file(info, sizeof info, "/proc/%d/fdinfo/%.16s", process, entry->d_name);
        const char *flags = strstr(info, "flags:");
        found = flags && (strtol(flags + 6, NULL, 8) & O_ACCMODE) == O_WRONLY;
    }
    if (folder) closedir(folder);
    return found;
}

/* Not so in a shell's pipeline, where a tap would take input that is meant for a later command. */
static bool converses_with(pid_t child, pid_t parent) {
    char own[64], parents[64];
    if (has_random_input(child)) return false;
    for (int stream = 1; stream >= 0; stream--) {
        read_link(own, sizeof own, "/proc/%d/fd/%d", child, stream);
        read_link(parents, sizeof parents, "/proc/%d/fd/%d", parent, stream);
        if (!strcmp(own, parents) || (strncmp(own, "pipe:", 5) && strncmp(own, "socket:", 7)))
            return false;
    }
    return own[0] == 's' || writes_to(parent, own);
}

/* Appends an array of strings. Returns how many, or -1. */
int read_strings(pid_t thread, uint64_t slot, char *buffer, size_t *size) {
    for (int count = 0;; count++, slot += sizeof slot) {
        uint64_t address = 0;
        if (slot && read_memory(thread, slot, &address, sizeof address) != sizeof address) return -1;
        if (!address) return count;
        const char *start = buffer + *size, *end = NULL;
        while (!end) {
            size_t room = MAX_COMMAND - *size < 4096 ? MAX_COMMAND - *size : 4096;
            ssize_t got = read_memory(thread, address + (buffer + *size - start), buffer + *size, room);
            if (got <= 0) return -1;
            end = memchr(buffer + *size, 0, got);
            *size = end ? (size_t)(end + 1 - buffer) : *size + got;
        }
    }
}

static struct tap *free_tap(void) {
    EACH_TAP(tap)
        if (tap->state == FREE || (tap->state != UNDECIDED && kill(tap->process, 0) < 0)) return tap;
    return NULL;
}

bool is_detour(pid_t process) {
    pid_t parent;
    long long born;
    struct tap *tap = tap_count && lineage(process, &parent, &born) ? tap_of(process, born) : NULL;
    if (!tap || tap->state == DECLINED || tap->has_left_shim) return false;
    tap->has_left_shim = tap->state == TAPPED;
    return true;
}

/* A sandbox of the agent's own may hide it. */
static bool can_reach_shim(pid_t process) {
    char path[PATH_MAX + 32];
    snprintf(path, sizeof path, "/proc/%d/root%s", process, shim_path);
    return !access(path, X_OK);
}

bool offer_to_tap(const struct seccomp_notif *call) {
    static char command[MAX_COMMAND];
    char seen_from_here[PATH_MAX + 32], program[PROGRAM_SIZE];
    pid_t parent;
    long long born;
    struct tap *tap;
    size_t size = 0;
    int words;
    if (!lineage(call->pid, &parent, &born) || parent <= 1 || parent == getpid() || tap_of(call->pid, born) ||
        !converses_with(call->pid, parent) || !can_reach_shim(call->pid) ||
        (words = read_strings(call->pid, call->data.args[1], command, &size)) <= 0 ||
        read_strings(call->pid, call->data.args[2], command, &size) < 0 ||
        !(tap = free_tap()))
        return false;
    *tap = (struct tap){UNDECIDED, LEAVE, FIRST_TAP_ID + ++tap_count, call->pid, born, call->id, 0, 0, ""};
    read_memory(call->pid, call->data.args[0], tap->path, sizeof tap->path - 1);
    /* In the shim, /proc/self/exe and a descriptor's name would lead elsewhere. */
    if (!strncmp(tap->path, "/proc/", 6) || !strncmp(tap->path, "/dev/fd/", 8)) return tap->state = FREE, false;
    snprintf(seen_from_here, sizeof seen_from_here, "/proc/%d/%s/%s", call->pid,
             tap->path[0] == '/' ? "root" : "cwd", tap->path);
    struct stat status;
    tap->exists = !stat(seen_from_here, &status) && S_ISREG(status.st_mode) &&
                  !access(seen_from_here, X_OK);
    process_of(parent, program);
    tell(command, size, "spawn %u %d %d %d", tap->id, parent, tap->exists, words);
    return true;
}

/* Has the call start again, with the shim's path as its first argument. */
static void turn_to_shim(struct tap *tap) {
    struct user_regs_struct registers;
    struct iovec view = {&registers, sizeof registers};
    size_t size = strlen(shim_path) + 1;
    int status;
    if (ptrace(PTRACE_SEIZE, tap->process, 0, 0) || ptrace(PTRACE_INTERRUPT, tap->process, 0, 0)) {
        if (errno != ESRCH && !is_watching) die("attaching to a child that may be an MCP server");
        tap->state = DECLINED; /* under a debugger, say: a real run goes on */
        let_through(tap->call);
        return;
    }
    answer_syscall(tap->call, RESTART_CALL);
    if (waitpid(tap->process, &status, __WALL) < 0 || !WIFSTOPPED(status)) return;
    ptrace(PTRACE_GETREGSET, tap->process, NT_PRSTATUS, &view);
#if defined(__x86_64__)
    unsigned long spare = registers.rdi = registers.rsp - RED_ZONE - size;
#else
    unsigned long spare = registers.regs[0] = registers.sp - RED_ZONE - size;
#endif
    write_memory(tap->process, spare, shim_path, size);
    ptrace(PTRACE_SETREGSET, tap->process, NT_PRSTATUS, &view);
    ptrace(PTRACE_DETACH, tap->process, 0, status >> 16 ? 0 : WSTOPSIG(status));
}

void decide_spawn(unsigned id, int mode) {
    EACH_TAP(tap) {
        if (tap->state != UNDECIDED || tap->id != id) continue;
        tap->mode = mode;
        /* A search of PATH tries again, and is asked about again. */
        tap->state = mode != LEAVE ? REDIRECTED : tap->exists ? DECLINED : FREE;
        if (mode == LEAVE) let_through(tap->call);
        else turn_to_shim(tap);
    }
}

/* The shim has opened SHIM_CHANNEL. A file's name reaches us also from another network namespace. */
void serve_shim(const struct seccomp_notif *call) {
    int channel[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, channel)) die("making pipes");
    answer_with_file(call->id, channel[1], true);
    close(channel[1]);
    int shim = channel[0];
    EACH_TAP(tap) {
        if (tap->state != REDIRECTED || tap->process != (pid_t)call->pid) continue;
        tap->state = TAPPED;
        /* The parent's two ends, then the child's: the proxy reads and writes, writes and reads. */
        int ends[4], input[2], output[2];
        char label[32];
        if (receive_descriptors(shim, ends, 2, label, sizeof label) < 0) break;
        if (pipe2(input, O_CLOEXEC) || pipe2(output, O_CLOEXEC)) die("making pipes");
        ends[2] = input[1], ends[3] = output[0];
        send_descriptors(proxy_socket, ends, 4, label,
                         snprintf(label, sizeof label, "%u child", tap->id));
        const char *path = tap->mode == MOCK ? "" : tap->path;
        send_descriptors(shim, (int[]){input[0], output[1]}, 2, path, strlen(path) + 1);
        close(input[0]), close(output[1]);
        for (int end = 0; end < 4; end++) close(ends[end]);
    }
    close(shim);
}

bool is_mock(pid_t process) {
    EACH_TAP(tap)
        if (tap->state != FREE && tap->process == process && tap->mode == MOCK) return true;
    return false;
}

bool spawns_undecided(void) {
    EACH_TAP(tap)
        if (tap->state == UNDECIDED) return true;
    return false;
}

void forget_spawns(void) {
    EACH_TAP(tap) {
        if (tap->state == UNDECIDED) let_through(tap->call);
        tap->state = FREE;
    }
    tap_count = 0;
}

_Noreturn void run_as_shim(char **arguments) {
    char path[PATH_MAX];
    int pipes[2], init;
    struct stat output = {0}, errors = {0};
    fstat(1, &output), fstat(2, &errors);
    /* From here until it has our streams, the init answers no other call. */
    if ((init = open(SHIM_CHANNEL, O_RDWR | O_CLOEXEC)) < 0) die("this program is started only by Replay Runner");
    send_descriptors(init, (int[]){0, 1}, 2, "", 1);
    if (receive_descriptors(init, pipes, 2, path, sizeof path) < 0) die("taking pipes from the init");
    dup2(pipes[0], 0), dup2(pipes[1], 1);
    if (output.st_ino == errors.st_ino) dup2(pipes[1], 2);
    if (!path[0]) {
        while (read(0, path, sizeof path) > 0) {}
        _exit(0);
    }
    execv(path, arguments);
    if (errno == ENOEXEC && strchr(path, '/')) execvp(path, arguments); /* a script with no #! */
    perror(path);
    _exit(127);
}
