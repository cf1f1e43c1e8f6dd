/* Reports each program that the agent starts: its arguments, what it prints, and how it ends. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include "files.h"

#define PROCESS_SLOTS 65536
#define MAX_OUTPUT 65536
#define MAX_PIECES 16

/* By process id. `first` is the command that the agent itself started, at the top of this one. */
static struct process {
    pid_t id, first;
    long long born;
    unsigned run, command, first_command;
    ino_t outputs[2];
    size_t printed;
    bool is_copy; /* it was forked from that command, and has executed nothing since */
} processes[PROCESS_SLOTS];
static unsigned run_count, command_count;
bool has_agent_started;

static struct process *own_record(pid_t id, long long born) {
    struct process *process = &processes[id % PROCESS_SLOTS];
    return process->id == id && process->born == born && process->run == run_count ? process : NULL;
}

/* That of the process, or of the nearest one above it that has executed a program. */
static struct process *record_above(pid_t id) {
    if (id == agent_pid && !own_record(id, processes[id % PROCESS_SLOTS].born)) return NULL;
    long long born;
    for (pid_t parent; command_count && id > 1 && id != getpid() && lineage(id, &parent, &born); id = parent)
        if (own_record(id, born)) return own_record(id, born);
    return NULL;
}

unsigned command_of(pid_t id) {
    const struct process *process = record_above(id);
    return process ? process->command : 0;
}

ino_t file_of(pid_t process, int descriptor) {
    char path[64];
    struct stat status;
    snprintf(path, sizeof path, "/proc/%d/fd/%d", process, descriptor);
    return stat(path, &status) ? 0 : status.st_ino;
}

static void note_outputs(struct process *process) {
    for (int stream = 1; stream <= 2; stream++) {
        ino_t inode = file_of(process->id, stream);
        process->outputs[stream - 1] = inode == file_of(agent_pid, stream) ? 0 : inode;
    }
}

static void report_command(const struct seccomp_notif *call, const char *path, int arguments) {
    static char data[MAX_COMMAND];
    pid_t id = process_id(call->pid), parent;
    long long born;
    if (!lineage(id, &parent, &born)) return;
    size_t size = sprintf(data, "%s", path) + 1;
    read_link(data + size, PATH_MAX, "/proc/%d/cwd", id);
    size += strlen(data + size) + 1;
    if (read_strings(call->pid, call->data.args[arguments], data, &size) < 0) return;
    const struct process *above = record_above(id);
    unsigned parent_command = above ? above->command : 0;
    struct process *process = own_record(id, born);
    bool replaces = process && !process->is_copy;
    if (!process) {
        struct process fresh = {id, above ? above->first : id, born, run_count, 0,
                                above ? above->first_command : command_count + 1, {0}, 0, false};
        *(process = &processes[id % PROCESS_SLOTS]) = fresh;
        if (!above) note_outputs(process);
    }
    process->command = ++command_count, process->is_copy = false;
    above = record_above(parent);
    pid_t subshell = above && (above->id != parent || above->is_copy) ? parent : 0;
    tell(data, size, "command %u %d %u %d %u %d", process->command, id, parent_command, replaces,
         nearest_tap(id), subshell);
}

static bool on_execute(const struct seccomp_notif *call) {
    bool has_folder = call->data.nr == SYS_execveat;
    struct target target = {call->pid, has_folder ? (int)call->data.args[0] : AT_FDCWD, ""};
    char path[FULL_PATH_SIZE];
    struct stat status;
    if (is_detour(call->pid)) {
        struct process *process = record_above(call->pid);
        if (process && process->first == (pid_t)call->pid) note_outputs(process);
        return false;
    }
    if (!read_string(call->pid, call->data.args[has_folder], target.name, sizeof target.name)) return false;
    bool is_waiting = !has_folder && offer_to_tap(call);
    path_from_here(&target, path);
    note_input(&target, EXECUTES);
    /* A search of PATH tries many that are not there. */
    if (stat(path, &status) || !S_ISREG(status.st_mode) || access(path, X_OK)) return is_waiting;
    report_if_not_held(&target);
    note_use(&target, EXECUTES);
    if (has_agent_started && full_path(&target, path)) report_command(call, path, has_folder + 1);
    return is_waiting;
}

static void report_output(const struct seccomp_notif *call) {
    static char data[MAX_OUTPUT];
    pid_t id = process_id(call->pid);
    const struct process *process = record_above(id);
    struct process *first = process ? &processes[process->first % PROCESS_SLOTS] : NULL;
    if (!first || first->first_command != process->first_command || first->printed >= MAX_OUTPUT) return;
    ino_t inode = file_of(call->pid, call->data.args[0]);
    if (!inode || (inode != first->outputs[0] && inode != first->outputs[1])) return;
    struct iovec pieces[MAX_PIECES] = {{(void *)call->data.args[1], call->data.args[2]}};
    size_t count = 1, size = 0, room = MAX_OUTPUT - first->printed;
    if (call->data.nr == SYS_writev) {
        count = call->data.args[2] < MAX_PIECES ? call->data.args[2] : MAX_PIECES;
        if (read_memory(call->pid, call->data.args[1], pieces, count * sizeof *pieces) < 0) return;
    }
    for (const struct iovec *piece = pieces; piece < pieces + count; piece++) {
        size_t wanted = piece->iov_len < room - size ? piece->iov_len : room - size;
        ssize_t got = wanted ? read_memory(call->pid, (uint64_t)piece->iov_base, data + size, wanted) : 0;
        size += got > 0 ? got : 0;
    }
    first->printed += size;
    tell(data, size, "command-output %u %u %d", first->first_command, process->command,
         id == (pid_t)call->pid ? id : 0);
}

/* After `server &` the shell may end before its child executes anything, or may not. */
static void remember_children(pid_t id, struct process heir) {
    char list[4096], *next = list;
    read_file(list, sizeof list, "/proc/%d/task/%d/children", id, id);
    heir.is_copy = true;
    for (pid_t parent; (heir.id = strtol(next, &next, 10));)
        if (lineage(heir.id, &parent, &heir.born) && !own_record(heir.id, heir.born))
            processes[heir.id % PROCESS_SLOTS] = heir;
}

static void report_exit(const struct seccomp_notif *call) {
    pid_t id = process_id(call->pid);
    const struct process *process = record_above(id);
    if (!process) return;
    if (process->id == id && !process->is_copy)
        tell(NULL, 0, "command-ended %u %d", process->command, (int)call->data.args[0] & 0xff);
    remember_children(id, *process);
}

static void add_rules(void) {
    watch_call(SYS_execve), watch_call(SYS_execveat), watch_call(SYS_exit_group);
    for (int stream = 1; stream <= 2; stream++)
        watch_call_if(SYS_write, 0, EQUALS, stream), watch_call_if(SYS_writev, 0, EQUALS, stream);
    watch_call(SYS_pivot_root);
}

static bool on_call(const struct seccomp_notif *call) {
    int number = call->data.nr;
    if (is_passing) return false;
    if (number == SYS_execve || number == SYS_execveat) return on_execute(call);
    if (number == SYS_pivot_root) note_own_mounts(), tell(NULL, 0, "own-sandbox");
    if (!command_count) return false;
    if (number == SYS_exit_group) report_exit(call);
    if ((number == SYS_write || number == SYS_writev) && call->data.args[0] - 1 < 2) report_output(call);
    return false;
}

static void begin_run(void) { run_count++, command_count = 0, has_agent_started = has_own_mounts = false; }

const struct part commands_part = {.add_rules = add_rules, .on_call = on_call, .begin_run = begin_run};
