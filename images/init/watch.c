/* What differs when the init watches a recording on the host, with no sandbox around the agent. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "init.h"

#define PRELOAD_LIST "/etc/ld.so.preload"
#define PRELOAD_PATH SANDBOX_DIR "/preload.so"
#define RUN_PREFIX SANDBOX_DIR "/run/"
#define MAX_INHERITED 256
#define MAX_RUN_FILES 16

bool is_watching, is_passing;
const char *run_folder = SANDBOX_DIR "/run", *shim_path = SANDBOX_DIR "/init";

sigset_t callers_ignored;
static sigset_t callers_mask;
static int preload_list = -1, preload = -1, inherited[MAX_INHERITED], inherited_count;
static struct rlimit callers_file_limit;
static struct { char *name; int file; } run_files[MAX_RUN_FILES];

static void note_inherited(void) {
    DIR *folder = opendir("/proc/self/fd");
    for (struct dirent *entry; folder && (entry = readdir(folder)) && inherited_count < MAX_INHERITED;)
        if (atoi(entry->d_name) > 2 && atoi(entry->d_name) != dirfd(folder))
            inherited[inherited_count++] = atoi(entry->d_name);
    if (folder) closedir(folder);
}

void start_watching(const char *folder, const char *binaries) {
    char *library, *shim, listed[4096];
    is_watching = true, run_folder = folder;
    note_inherited();
    sigprocmask(SIG_BLOCK, NULL, &callers_mask);
    for (int number = 1; number < NSIG; number++) {
        struct sigaction action;
        if (!sigaction(number, NULL, &action) && action.sa_handler == SIG_IGN)
            sigaddset(&callers_ignored, number);
    }
    signal(SIGCHLD, SIG_DFL);
    /* Signals for the caller's process group are the agent's to act on. */
    sigset_t theirs = callers_mask;
    for (const int *number = (int[]){SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, 0}; *number; number++)
        sigaddset(&theirs, *number);
    sigprocmask(SIG_SETMASK, &theirs, NULL);
    getrlimit(RLIMIT_NOFILE, &callers_file_limit);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){callers_file_limit.rlim_max, callers_file_limit.rlim_max});
    /* Orphans then stay our descendants, whose memory we may read also under Yama. */
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    if (asprintf(&library, "%s/preload.so", binaries) < 0 || asprintf(&shim, "%s/init", binaries) < 0 ||
        (preload = open(library, O_RDONLY | O_CLOEXEC)) < 0)
        die("opening the preload library");
    shim_path = shim;
    sandbox_file(CA_BUNDLE_PATH);
    read_file(listed, sizeof listed, PRELOAD_LIST);
    preload_list = memfd_create("ld.so.preload", MFD_CLOEXEC);
    dprintf(preload_list, "%s\n%s", PRELOAD_PATH, listed);
}

/* In the agent's process. A recorded one starts as it would from the caller's shell. */
void restore_signals(void) {
    for (int number = 1; number < NSIG; number++)
        signal(number, sigismember(&callers_ignored, number) == 1 ? SIG_IGN : SIG_DFL);
    /* posix_spawn() leaves the C library's own two ignored, and signal() refuses to touch them. */
    for (int number = 32; number <= 33; number++) syscall(SYS_rt_sigaction, number, (long[4]){0}, NULL, 8);
    sigprocmask(SIG_SETMASK, &callers_mask, NULL);
    if (is_watching) setrlimit(RLIMIT_NOFILE, &callers_file_limit);
}

/* Kept open, because a detached child outlives the run folder. */
static int run_file(const char *name) {
    for (int index = 0; index < MAX_RUN_FILES; index++) {
        if (run_files[index].name && !strcmp(run_files[index].name, name)) return run_files[index].file;
        if (run_files[index].name) continue;
        int folder = open(run_folder, O_PATH | O_CLOEXEC), file = openat(folder, name, O_PATH | O_CLOEXEC);
        close(folder);
        if (file >= 0) run_files[index].name = strdup(name), run_files[index].file = file;
        return file;
    }
    return -1;
}

int sandbox_file(const char *name) {
    if (!strcmp(name, SHARED_PAGE_PATH)) return page_file;
    if (!is_watching || name[0] != '/') return -1;
    if (!strcmp(name, PRELOAD_LIST)) return preload_list;
    if (!strcmp(name, PRELOAD_PATH)) return preload;
    /* By this name the hooks tell whether anyone hears them. */
    if (is_passing && !strcmp(name, RUN_PREFIX "control.sock")) return -1;
    return strncmp(name, RUN_PREFIX, strlen(RUN_PREFIX)) ? -1 : run_file(name + strlen(RUN_PREFIX));
}

/* Whoever killed `replay record` meant the agent. Its children go on, as they would bare, and
 * their watched calls would all fail if we did not stay. */
void lose_runner(void) {
    if (!is_watching) _exit(0);
    close(control_socket), control_socket = -1;
    if (agent_pid) kill(agent_pid, SIGKILL);
    is_passing = true;
    while (inherited_count) close(inherited[--inherited_count]);
    if (chdir("/") < 0) return;
}
