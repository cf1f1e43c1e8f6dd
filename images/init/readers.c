/* Tells whether a program waits for input from the agent's terminal. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/select.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "streams.h"

#define DEV_TTY makedev(5, 0)

bool is_the_terminal(pid_t thread, int descriptor) {
    char path[64];
    struct stat theirs, ours;
    snprintf(path, sizeof path, "/proc/%d/fd/%d", thread, descriptor);
    if (stat(path, &theirs) || !S_ISCHR(theirs.st_mode) || fstat(terminal_slave, &ours)) return false;
    return theirs.st_rdev == ours.st_rdev || (theirs.st_rdev == DEV_TTY && getsid(thread) == getpid());
}

static bool polls_terminal(pid_t thread, uint64_t address, size_t count) {
    struct pollfd polled[256];
    ssize_t size = read_memory(thread, address, polled, (count < 256 ? count : 256) * sizeof *polled);
    for (ssize_t index = 0; index < size / (ssize_t)sizeof *polled; index++)
        if (polled[index].events & POLLIN && is_the_terminal(thread, polled[index].fd)) return true;
    return false;
}

static bool selects_terminal(pid_t thread, int count, uint64_t address) {
    fd_set set = {0};
    if (count < 0 || count > FD_SETSIZE) count = FD_SETSIZE;
    if (address) read_memory(thread, address, &set, (count + 7) / 8);
    for (int descriptor = 0; descriptor < count; descriptor++)
        if (FD_ISSET(descriptor, &set) && is_the_terminal(thread, descriptor)) return true;
    return false;
}

bool call_awaits_keys(pid_t thread, long call, const unsigned long long arguments[2]) {
    switch (call) {
    case SYS_read: case SYS_readv: case SYS_preadv2: case SYS_splice:
        return is_the_terminal(thread, arguments[0]);
    case SYS_sendfile: return is_the_terminal(thread, arguments[1]);
#ifdef SYS_poll
    case SYS_poll:
#endif
    case SYS_ppoll: return polls_terminal(thread, arguments[0], (unsigned)arguments[1]);
#ifdef SYS_select
    case SYS_select:
#endif
    case SYS_pselect6: return selects_terminal(thread, arguments[0], arguments[1]);
    /* A poll() that was stopped and continued. Its arguments are still in place. */
    case SYS_restart_syscall: return polls_terminal(thread, arguments[0], (unsigned)arguments[1]);
    default: return false;
    }
}

static bool thread_awaits_keys(pid_t thread) {
    char description[256];
    long call;
    unsigned long long arguments[2];
    /* We may not look into a program such as ssh, which must get its password all the same. */
    if (read_file(description, sizeof description, "/proc/%d/syscall", thread) < 0)
        return (errno == EACCES || errno == EPERM) && !strstr(status_of(thread), "\nState:\tZ");
    return sscanf(description, "%ld %llx %llx", &call, arguments, arguments + 1) == 3 &&
           call_awaits_keys(thread, call, arguments);
}

static bool epoll_has_terminal(pid_t process, int epoll) {
    static char text[1 << 16];
    read_link(text, 64, "/proc/%d/fd/%d", process, epoll);
    if (strcmp(text, "anon_inode:[eventpoll]")) return false;
    read_file(text, sizeof text, "/proc/%d/fdinfo/%d", process, epoll);
    int descriptor;
    unsigned events;
    for (const char *line = text; (line = strstr(line + 1, "tfd:"));)
        if (sscanf(line, "tfd: %d events: %x", &descriptor, &events) == 2 && events & EPOLLIN &&
            is_the_terminal(process, descriptor))
            return true;
    return false;
}

static DIR *open_list(pid_t process, const char *name) {
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/%s", process, name);
    return opendir(path);
}

static bool process_awaits_keys(pid_t process) {
    bool awaits = false;
    DIR *threads = open_list(process, "task"), *descriptors = open_list(process, "fd");
    for (pid_t thread; (thread = next_id(threads));) awaits = awaits || thread_awaits_keys(thread);
    for (int descriptor; (descriptor = next_id(descriptors));)
        awaits = awaits || epoll_has_terminal(process, descriptor);
    return awaits;
}

bool someone_awaits_keys(void) {
    bool awaits = fcntl(terminal_slave, F_GETFL) & O_NONBLOCK;
    pid_t session = getpid();
    DIR *processes = opendir("/proc");
    for (pid_t process; (process = next_id(processes));)
        awaits = awaits || (process != session && getsid(process) == session && process_awaits_keys(process));
    return awaits;
}
