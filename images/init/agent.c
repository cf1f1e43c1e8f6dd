/* Starts the agent and sees it end. In a sandbox, it also ends everything that is left behind. */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "init.h"

#define TEMPLATE_DESCRIPTOR 3
#define SET_NOTIFICATION_FLAGS _IOW('!', 4, uint64_t)
#define WAKE_ON_THIS_CORE 1UL

enum start { AFRESH, AS_TEMPLATE, FROM_TEMPLATE };

pid_t agent_pid;
int page_file = -1;
unsigned entropy_scheme;
struct shared_page *page;
char *workspace;

static mode_t file_mask;
static long max_processes;
static long long max_memory;
static const char *limit_reached;

static void make_page(const char *seed, int64_t wall_start) {
    if (page) munmap(page, sizeof *page);
    if (page_file >= 0) close(page_file);
    page_file = memfd_create("replay-page", MFD_CLOEXEC);
    if (page_file < 0 || ftruncate(page_file, sizeof *page) < 0) die(SHARED_PAGE_PATH);
    page = mmap(NULL, sizeof *page, PROT_READ | PROT_WRITE, MAP_SHARED, page_file, 0);
    if (page == MAP_FAILED) die(SHARED_PAGE_PATH);
    page->entropy_pinned = strlen(seed) == 64;
    for (int word = 0; page->entropy_pinned && word < 8; word++)
        sscanf(seed + 8 * word, "%8x", &page->seed[word]);
    if (wall_start) {
        struct timespec now;
        clock_gettime(CLOCK_REALTIME, &now);
        page->wall_offset = bounded(wall_start) - (now.tv_sec * SECOND + now.tv_nsec);
        page->clock_pinned = 1;
    }
}

static char **take_strings(char **cursor, const char *end, size_t count) {
    char **strings = count < 1 << 20 ? calloc(count + 1, sizeof *strings) : NULL;
    if (!strings) errno = E2BIG, die("reading the command");
    for (size_t index = 0; index < count; index++) {
        if (*cursor >= end) errno = EPROTO, die("reading the command");
        strings[index] = *cursor;
        *cursor += strlen(*cursor) + 1;
    }
    return strings;
}

static _Noreturn void become_agent(char **command, char **environment, const char *folder,
                                   const int streams[3], int report, int channel) {
    enter_streams(streams);
    restore_signals();
    umask(file_mask);
    int listener = install_filter();
    send_descriptor(report, listener, "", 1);
    report = fcntl(report, F_DUPFD_CLOEXEC, highest_spare + 1);
    enter_spare_descriptors();
    if (channel >= 0) dup2(channel, TEMPLATE_DESCRIPTOR);
    environ = environment;
    if (chdir(folder) == 0) execvp(command[0], command);
    int error = errno;
    _exit(write(report, &error, sizeof error) > 0 ? 127 : 126);
}

/* Returns why the command could not be executed, or 0. */
static int execute(char **command, char **environment, const char *folder, const int streams[3],
                   bool as_template) {
    int report[2], channel[2] = {-1, -1};
    drop_template();
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, report) ||
        (as_template && socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, channel)))
        die("making pipes");
    agent_pid = fork();
    if (agent_pid < 0) die("starting the agent");
    if (!agent_pid) become_agent(command, environment, folder, streams, report[1], channel[1]);
    close(report[1]), close(channel[1]);
    template_socket = channel[0];
    if (receive_descriptors(report[0], &notifications, 1, &(char){0}, 1) < 0)
        errno = ENOSYS, die("watching the agent (Linux 5.9 or later is needed)");
    ioctl(notifications, SET_NOTIFICATION_FLAGS, WAKE_ON_THIS_CORE); /* from Linux 6.6 */
    /* The agent's own execve() waits for us too, once for each folder on its PATH. */
    struct pollfd waiting[] = {{report[0], POLLIN, 0}, {notifications, POLLIN, 0}};
    while (poll(waiting, 2, -1) > 0 && !waiting[0].revents && waiting[1].revents & POLLIN)
        handle_notification();
    int error = 0;
    if (read(report[0], &error, sizeof error) != sizeof error) error = 0;
    close(report[0]);
    return error;
}

void start_agent(const char *words, char *data, size_t size) {
    size_t argument_count, variable_count;
    long long wall_start;
    unsigned start;
    if (agent_pid || sscanf(words, "%zu %zu %lld %ld %lld %u %u", &argument_count, &variable_count,
                            &wall_start, &max_processes, &max_memory, &file_mask, &start) != 7 ||
        !argument_count)
        errno = EPROTO, die("reading the command");
    const char *request = data, *end = data + size;
    char **settings = take_strings(&data, end, 3); /* seed, workspace, working folder */
    char **command = take_strings(&data, end, argument_count);
    char **environment = take_strings(&data, end, variable_count);
    free(workspace);
    workspace = strdup(settings[1]);
    limit_reached = NULL;
    make_page(settings[0], wall_start);
    EACH_PART(part)
        if (part->begin_run) part->begin_run();

    int streams[3], error;
    open_streams(streams);
    if (start == FROM_TEMPLATE) {
        agent_pid = fork_from_template(words, request, size, streams);
        error = agent_pid ? 0 : ECHILD;
    } else {
        error = execute(command, environment, settings[2], streams, start == AS_TEMPLATE);
    }
    has_agent_started = true;
    for (int index = 0; index < 3; index++) close(streams[index]);
    tell(NULL, 0, "started %d %d", error, agent_pid);
    if (!agent_pid) finish_run(0, NULL, 0);
    free(settings), free(command), free(environment);
}

static void end_all_and_wait(void) {
    if (!template_pid) {
        do kill(-1, SIGKILL);
        while (wait(NULL) > 0 || errno == EINTR);
        return;
    }
    for (end_processes(); any_process_left(); end_processes()) {
        pid_t ended = waitpid(-1, NULL, WNOHANG);
        if (ended == template_pid) template_pid = 0;
        if (ended <= 0) usleep(200);
    }
}

/* With a report, the agent has not ended: it has become the template. */
void finish_run(int status, const char *report, size_t report_size) {
    char programs[1024];
    size_t size = list_running(programs, sizeof programs);
    if (!is_watching) end_all_and_wait();
    EACH_PART(part)
        if (part->end_run) part->end_run();
    forget_spawns();
    agent_pid = 0;
    if (!template_pid && !is_watching) drop_template();
    if (report) tell(report, report_size, "exit 0 0 template");
    else tell(programs, size, "exit %d %d %s", WIFEXITED(status) ? WEXITSTATUS(status) : 0,
              WIFSIGNALED(status) ? WTERMSIG(status) : 0, limit_reached ? limit_reached : "-");
    is_passing = is_watching;
}

void reap_children(void) {
    int status;
    for (pid_t child; (child = waitpid(-1, &status, WNOHANG)) > 0;)
        if (child == agent_pid) finish_run(status, NULL, 0);
        else if (child == template_pid) template_pid = 0, drop_template();
}

void stop_agent(const char *limit) {
    if (!agent_pid) return;
    if (!limit_reached) limit_reached = limit;
    end_processes();
}

/* Without root there are no cgroups, and RLIMIT_NPROC does not bind root: so we count. */
void enforce_limits(void) {
    long processes;
    long long memory;
    if (!max_processes && !max_memory) return;
    measure_usage(&processes, &memory);
    if (max_processes && processes > max_processes) stop_agent("processes");
    if (max_memory && memory > max_memory) stop_agent("memory");
}
