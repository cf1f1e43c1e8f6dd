/* Finds, counts and ends the agent's processes: in a sandbox, all but the init and the template. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "init.h"

/* The counts come after a list of the user's groups, of which there may be 65536. */
#define STATUS_SIZE (1 << 20)
#define OTHERS_SLOTS 65536

pid_t next_id(DIR *folder) {
    for (struct dirent *entry; folder && (entry = readdir(folder));)
        if (atoi(entry->d_name) > 1 && atoi(entry->d_name) != template_pid) return atoi(entry->d_name);
    if (folder) closedir(folder);
    return 0;
}

bool lineage(pid_t process, pid_t *parent, long long *born) {
    char stat[1024];
    read_file(stat, sizeof stat, "/proc/%d/stat", process);
    const char *fields = strrchr(stat, ')');
    return fields && sscanf(fields, ") %*c %d %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s "
                                    "%*s %*s %*s %*s %lld", parent, born) == 2;
}

bool is_agents(pid_t process) {
    long long born;
    if (!is_watching) return process > 1;
    for (pid_t self = getpid(); process > 1 && lineage(process, &process, &born);)
        if (process == self) return true;
    return false;
}

pid_t next_process(DIR *folder) {
    /* A host has hundreds of other processes, and a survey must be quick. An id that is used again
     * has another inode. */
    static ino_t of_others[OTHERS_SLOTS];
    if (!is_watching) return next_id(folder);
    for (struct dirent *entry; folder && (entry = readdir(folder));) {
        pid_t process = atoi(entry->d_name);
        if (process <= 1 || of_others[process % OTHERS_SLOTS] == entry->d_ino) continue;
        /* One whose parent has just ended is on its way to us, so only a second no counts. */
        for (int attempt = 0; attempt < 2; attempt++)
            if (is_agents(process)) return process;
        of_others[process % OTHERS_SLOTS] = entry->d_ino;
    }
    if (folder) closedir(folder);
    return 0;
}

pid_t process_id(pid_t thread) {
    static pid_t last_found;
    char status[512];
    /* No signal is sent. It tells whether a thread is of a process far quicker than /proc does. */
    if (!syscall(SYS_tgkill, thread, thread, 0)) return thread;
    if (last_found && !syscall(SYS_tgkill, last_found, thread, 0)) return last_found;
    read_file(status, sizeof status, "/proc/%d/status", thread);
    const char *field = strstr(status, "\nTgid:");
    return field ? (last_found = atoi(field + 6)) : thread;
}

const char *status_of(pid_t thread) {
    static char status[STATUS_SIZE];
    read_file(status, sizeof status, "/proc/%d/status", thread);
    return status;
}

long long status_field(const char *status, const char *name) {
    const char *found = strstr(status, name);
    return found ? atoll(found + strlen(name)) : 0;
}

/* All but the template. They are stopped first, so that none can fork out of reach. */
void end_processes(void) {
    if (is_watching) {
        DIR *running = opendir("/proc");
        for (pid_t process; (process = next_process(running));) kill(process, SIGSTOP);
    } else {
        kill(-1, template_pid ? SIGSTOP : SIGKILL);
    }
    DIR *processes = opendir("/proc");
    for (pid_t process; (process = next_process(processes));) kill(process, SIGKILL);
    if (template_pid) kill(template_pid, SIGCONT);
}

bool any_process_left(void) {
    DIR *processes = opendir("/proc");
    if (!next_process(processes)) return false;
    closedir(processes);
    return true;
}

void measure_usage(long *process_count, long long *memory) {
    long long most_shared = 0; /* processes that share it would each count it */
    *process_count = *memory = 0;
    DIR *processes = opendir("/proc");
    for (pid_t process; (process = next_process(processes));) {
        const char *status = status_of(process);
        *process_count += status_field(status, "\nThreads:");
        *memory += status_field(status, "\nRssAnon:") * 1024;
        long long shared = status_field(status, "\nRssShmem:") * 1024;
        if (shared > most_shared) most_shared = shared;
    }
    *memory += most_shared;
}

/* One program's name on each line. */
size_t list_running(char *buffer, size_t size) {
    size_t used = 0;
    DIR *processes = opendir("/proc");
    for (pid_t process; (process = next_process(processes));) {
        char status[256];
        read_file(status, sizeof status, "/proc/%d/status", process);
        if (strstr(status, "\nState:\tZ") || is_mock(process) || size - used < PROGRAM_SIZE) continue;
        ssize_t length = read_file(buffer + used, PROGRAM_SIZE, "/proc/%d/comm", process);
        used += length > 0 ? length : 0;
    }
    return used;
}
