/* Reads and writes files for the runner, from inside, where no link can lead to the host. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "init.h"

#define MAX_FILE (1 << 30)

void send_file(const char *path) {
    struct stat status;
    if (lstat(path, &status) < 0) {
        tell(NULL, 0, "file absent 0");
        return;
    }
    char *content = status.st_size < MAX_FILE ? malloc(status.st_size + 1) : NULL;
    ssize_t size = -1;
    if (content && S_ISLNK(status.st_mode)) size = readlink(path, content, status.st_size);
    if (content && S_ISREG(status.st_mode)) {
        int file = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
        size = read(file, content, status.st_size);
        close(file);
    }
    const char *type = S_ISDIR(status.st_mode) ? "folder" : size < 0 ? "unreadable"
                       : S_ISLNK(status.st_mode) ? "link" : "file";
    tell(content, size < 0 ? 0 : size, "file %s %d", type, status.st_mode & 0777);
    free(content);
}

/* `data` is a path, a NUL and the content. A type of 0 removes the path. */
void put_file(int type, int mode, char *data, size_t size) {
    size_t length = strlen(data);
    if (length >= size || data[0] != '/') return;
    char *content = data + length + 1;
    for (char *slash = data; type && (slash = strchr(slash + 1, '/'));) {
        *slash = 0;
        mkdir(data, 0755);
        *slash = '/';
    }
    struct stat status;
    bool is_folder = !lstat(data, &status) && S_ISDIR(status.st_mode);
    if (is_folder && type != S_IFDIR) empty_folder(data), rmdir(data);
    /* A file is written in place, since the agent may have it open. */
    if (!is_folder && !(type == S_IFREG && !access(data, W_OK) && S_ISREG(status.st_mode))) unlink(data);
    if (type == S_IFDIR) mkdir(data, 0755);
    if (type == S_IFLNK && symlink(content, data) < 0) return;
    if (type != S_IFREG) return;
    int file = open(data, O_WRONLY | O_CREAT | O_TRUNC | O_NONBLOCK | O_CLOEXEC, mode);
    if (file < 0) return;
    for (const char *end = data + size; content < end;) {
        ssize_t written = write(file, content, end - content);
        if (written < 0) die("writing a tool's file");
        content += written;
    }
    fchmod(file, mode);
    close(file);
}
