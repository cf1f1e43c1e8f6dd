/* Reports which process is about to change which path: relative, if it is in the workspace. */
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "init.h"

#define NONE -1

/* For each call, the arguments that hold a folder descriptor and a path, for up to two paths. */
static const struct {
    int call;
    struct { int folder, path; } targets[2];
} CALLS[] = {
    {SYS_openat, {{0, 1}, {NONE, NONE}}},    {SYS_truncate, {{NONE, 0}, {NONE, NONE}}},
    {SYS_unlinkat, {{0, 1}, {NONE, NONE}}},  {SYS_renameat, {{0, 1}, {2, 3}}},
    {SYS_renameat2, {{0, 1}, {2, 3}}},       {SYS_mkdirat, {{0, 1}, {NONE, NONE}}},
    {SYS_symlinkat, {{1, 2}, {NONE, NONE}}}, {SYS_linkat, {{0, 1}, {2, 3}}},
    {SYS_fchmodat, {{0, 1}, {NONE, NONE}}},  {SYS_fchmod, {{0, NONE}, {NONE, NONE}}},
#ifdef SYS_open
    {SYS_open, {{NONE, 0}, {NONE, NONE}}},   {SYS_creat, {{NONE, 0}, {NONE, NONE}}},
    {SYS_unlink, {{NONE, 0}, {NONE, NONE}}}, {SYS_rename, {{NONE, 0}, {NONE, 1}}},
    {SYS_mkdir, {{NONE, 0}, {NONE, NONE}}},  {SYS_rmdir, {{NONE, 0}, {NONE, NONE}}},
    {SYS_symlink, {{NONE, 1}, {NONE, NONE}}}, {SYS_link, {{NONE, 0}, {NONE, 1}}},
    {SYS_chmod, {{NONE, 0}, {NONE, NONE}}},
#endif
};

/* Outside the workspace: the home folder and the host's files, but no scratch file or device. */
static bool is_of_interest(const char *path) {
    static const char *const DULL[] = {"/tmp/", "/var/tmp/", "/dev/", "/proc/", SANDBOX_DIR "/"};
    struct stat status;
    if (strstr(path, "/__pycache__") || (!stat(path, &status) && S_ISDIR(status.st_mode))) return false;
    if (!strncmp(path, home, strlen(home))) return true;
    for (size_t index = 0; index < sizeof DULL / sizeof *DULL; index++)
        if (!strncmp(path, DULL[index], strlen(DULL[index]))) return false;
    return true;
}

static void report(pid_t thread, const char *path) {
    size_t length = strlen(workspace);
    bool is_inside = !strncmp(path, workspace, length) && path[length] == '/';
    if (!is_inside && !is_of_interest(path)) return;
    char program[PROGRAM_SIZE], data[PROGRAM_SIZE + 2 * PATH_MAX];
    pid_t process = process_of(thread, program);
    int size = snprintf(data, sizeof data, "%s%c%s", program, 0, is_inside ? path + length + 1 : path);
    if (size < (int)sizeof data) tell(data, size, "touch %d", process);
}

static void report_target(const struct seccomp_notif *call, int folder_argument, int path_argument) {
    char name[PATH_MAX] = "", folder[PATH_MAX] = "", path[2 * PATH_MAX + 1], resolved[2 * PATH_MAX];
    int descriptor = folder_argument == NONE ? AT_FDCWD : (int)call->data.args[folder_argument];
    if (path_argument != NONE &&
        read_memory(call->pid, call->data.args[path_argument], name, sizeof name - 1) <= 0)
        return;
    if (name[0] != '/' && descriptor == AT_FDCWD)
        read_link(folder, sizeof folder, "/proc/%d/cwd", call->pid);
    else if (name[0] != '/')
        read_link(folder, sizeof folder, "/proc/%d/fd/%d", call->pid, descriptor);
    size_t length = snprintf(path, sizeof path, "%s/%s", folder, name);
    while (length > 1 && path[length - 1] == '/') path[--length] = 0;

    /* A call may change a link or what it points to, so both are reported. */
    char target[PATH_MAX] = "";
    if (realpath(path, target)) report(call->pid, target);
    else target[0] = 0;
    char *last = strrchr(path, '/');
    *last = 0;
    if (!realpath(last == path ? "/" : path, folder)) return;
    snprintf(resolved, sizeof resolved, "%s/%s", folder, last + 1);
    if (strcmp(resolved, target)) report(call->pid, resolved);
}

void on_file_call(const struct seccomp_notif *call) {
    for (size_t index = 0; index < sizeof CALLS / sizeof *CALLS; index++) {
        if (CALLS[index].call != call->data.nr) continue;
        for (int target = 0; target < 2; target++) {
            int folder = CALLS[index].targets[target].folder, path = CALLS[index].targets[target].path;
            if (folder != NONE || path != NONE) report_target(call, folder, path);
        }
    }
    let_through(call->id);
}
