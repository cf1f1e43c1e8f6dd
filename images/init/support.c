/* Small helpers for /proc and for passing descriptors. */
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

#include "init.h"

#define SHORT_STRING 256

_Noreturn void die(const char *what) {
    char message[256];
    snprintf(message, sizeof message, "%s: %s", what, strerror(errno));
    fprintf(stderr, "%s: %s\n", is_watching ? "replay" : "sandbox init", message);
    if (control_socket >= 0 && (getpid() == 1 || is_watching))
        tell(message, strlen(message), "fatal"), send_gathered_reports();
    _exit(125);
}

int64_t real_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * SECOND + now.tv_nsec;
}

int64_t bounded(int64_t nanoseconds) {
    const int64_t most = INT64_MAX / 4 * 3, least = -(INT64_MAX / 4);
    return nanoseconds > most ? most : nanoseconds < least ? least : nanoseconds;
}

#define FORMAT_PATH(path, format)                        \
    char path[128];                                      \
    va_list arguments;                                   \
    va_start(arguments, format);                         \
    vsnprintf(path, sizeof path, format, arguments);     \
    va_end(arguments)

ssize_t read_file(char *buffer, size_t size, const char *format, ...) {
    FORMAT_PATH(path, format);
    int file = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t length = file < 0 ? -1 : read(file, buffer, size - 1);
    if (file >= 0) close(file);
    buffer[length < 0 ? 0 : length] = 0;
    return length;
}

ssize_t read_link(char *buffer, size_t size, const char *format, ...) {
    FORMAT_PATH(path, format);
    ssize_t length = readlink(path, buffer, size - 1);
    buffer[length < 0 ? 0 : length] = 0;
    return length;
}

/* The direct calls are several times as quick, but Docker's profile may deny them. */
static ssize_t move_memory(pid_t thread, uint64_t address, void *buffer, size_t size, bool writes) {
    static bool is_denied;
    struct iovec here = {buffer, size}, there = {(void *)address, size};
    ssize_t length = is_denied ? -1 : (writes ? process_vm_writev : process_vm_readv)(thread, &here, 1, &there, 1, 0);
    if (length >= 0 || (!is_denied && errno != EPERM && errno != ENOSYS)) return length;
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/mem", thread);
    int file = open(path, (writes ? O_WRONLY : O_RDONLY) | O_CLOEXEC);
    if (file < 0) return -1;
    is_denied = true;
    length = writes ? pwrite(file, buffer, size, (off_t)address) : pread(file, buffer, size, (off_t)address);
    close(file);
    return length;
}

ssize_t read_memory(pid_t thread, uint64_t address, void *buffer, size_t size) {
    return move_memory(thread, address, buffer, size, false);
}

bool write_memory(pid_t thread, uint64_t address, const void *data, size_t size) {
    return move_memory(thread, address, (void *)data, size, true) == (ssize_t)size;
}

/* Several parts ask for the path of one call. */
static struct {
    pid_t thread;
    uint64_t address;
    char text[SHORT_STRING];
} last_string;

void forget_string(void) { last_string.thread = 0; }

bool read_string(pid_t thread, uint64_t address, char *buffer, size_t size) {
    if (last_string.thread == thread && last_string.address == address && strlen(last_string.text) < size)
        return strcpy(buffer, last_string.text);
    for (size_t done = 0; done < size;) {
        size_t wanted = done || size < SHORT_STRING ? size - done : SHORT_STRING;
        ssize_t got = read_memory(thread, address + done, buffer + done, wanted);
        if (got <= 0) return false;
        if (memchr(buffer + done, 0, got)) {
            if (!done && strlen(buffer) < SHORT_STRING)
                last_string.thread = thread, last_string.address = address, strcpy(last_string.text, buffer);
            return true;
        }
        done += got;
    }
    return errno = ENAMETOOLONG, false;
}

pid_t process_of(pid_t thread, char program[PROGRAM_SIZE]) {
    pid_t process = process_id(thread);
    read_file(program, PROGRAM_SIZE, "/proc/%d/comm", process);
    program[strcspn(program, "\n")] = 0;
    announce_owner(process);
    return process;
}

union descriptor_space {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(MAX_DESCRIPTORS * sizeof(int))];
};

void send_descriptors(int channel, const int *descriptors, int count, const void *data, size_t size) {
    union descriptor_space space = {0};
    struct iovec part = {(void *)data, size};
    struct msghdr message = {.msg_iov = &part, .msg_iovlen = 1, .msg_control = &space,
                             .msg_controllen = CMSG_SPACE(count * sizeof(int))};
    space.header = (struct cmsghdr){.cmsg_len = CMSG_LEN(count * sizeof(int)),
                                    .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    memcpy(CMSG_DATA(&space.header), descriptors, count * sizeof(int));
    /* Only a sandbox's proxy must be there; a shim may have been killed. */
    if (sendmsg(channel, &message, HANDS_OVER_FILTER) < 0 && channel == proxy_socket && !is_watching)
        die("passing a descriptor to the proxy");
}

void send_descriptor(int channel, int descriptor, const void *data, size_t size) {
    send_descriptors(channel, &descriptor, 1, data, size);
}

ssize_t receive_descriptors(int channel, int *descriptors, int count, void *data, size_t size) {
    union descriptor_space space = {0};
    struct iovec part = {data, size};
    struct msghdr message = {.msg_iov = &part, .msg_iovlen = 1, .msg_control = &space,
                             .msg_controllen = CMSG_SPACE(count * sizeof(int))};
    ssize_t got = recvmsg(channel, &message, MSG_CMSG_CLOEXEC);
    if (got <= 0 || space.header.cmsg_len != CMSG_LEN(count * sizeof(int))) return -1;
    memcpy(descriptors, CMSG_DATA(&space.header), count * sizeof(int));
    return got;
}
