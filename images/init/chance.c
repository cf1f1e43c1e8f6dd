/* Entropy that no library call draws: bare getrandom(), /dev/urandom, and a process's first bytes. */
#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "clocks.h"
#include "observations.h"

#define MAX_DEVICES 512
#define MOST_PINNED_BYTES (32 << 20)
#define PIECE 8192
#define DEVICE_BUFFER 32768
#define KNOWN_FLAGS 7
#define KERNELS_UUID "/proc/sys/kernel/random/uuid"

static struct device {
    bool is_open;
    int socket;
    ino_t inode; /* of the agent's end */
    struct key key;
    uint64_t sent;
} devices[MAX_DEVICES];

int hungry_devices = -1;

bool pins_all_entropy(void) { return page->entropy_pinned && entropy_scheme >= 2; }

/* Go seeds its generator, and so the order of its maps, from these. */
void pin_start_bytes(struct caller *caller) {
    struct key key = key_of_caller(caller, AUXILIARY, 0, 0);
    uint64_t address = auxiliary_value(caller->id, AT_RANDOM);
    if (address) write_memory(caller->id, address, &key, 16);
}

bool answer_draw(const struct seccomp_notif *call) {
    char piece[PIECE];
    uint64_t address = call->data.args[0], size = call->data.args[1], done = 0;
    unsigned flags = call->data.args[2];
    if (!size || size > MOST_PINNED_BYTES || flags & ~KNOWN_FLAGS) return false;
    struct caller *caller = caller_of(call->pid);
    /* Every program's malloc() draws this, and shows it to nobody. */
    if (size == sizeof(void *) && flags == GRND_NONBLOCK && !caller->is_static) return false;
    /* Counted for the whole process, since Go and Rust move their tasks from thread to thread. */
    struct key key = key_of_caller(caller, DRAW, size, caller->draws[size % SIZE_CLASSES]++);
    for (size_t part; done < size; done += part) {
        part = size - done < PIECE ? size - done : PIECE;
        expand(key, done, piece, part);
        if (!write_memory(call->pid, address + done, piece, part)) return false;
    }
    observe_draw(&page->observations, piece, size);
    answer_value(call->id, size);
    return true;
}

static void close_device(struct device *device) {
    /* The agent's process may hold a copy until it has executed its program. */
    epoll_ctl(hungry_devices, EPOLL_CTL_DEL, device->socket, NULL);
    close(device->socket), device->is_open = false;
}

static void feed(struct device *device) {
    char piece[PIECE];
    for (int count = 0; count < 2 * DEVICE_BUFFER / PIECE; count++) {
        size_t skipped = device->sent % sizeof(struct key);
        expand(device->key, device->sent - skipped, piece, PIECE);
        ssize_t sent = send(device->socket, piece + skipped, PIECE - skipped, MSG_DONTWAIT | MSG_NOSIGNAL);
        if (sent < 0 && errno != EAGAIN && errno != ENOBUFS && errno != ENOMEM) close_device(device);
        if (sent < 0) return;
        device->sent += sent;
    }
}

void feed_devices(void) {
    struct epoll_event events[16];
    int count = epoll_wait(hungry_devices, events, sizeof events / sizeof *events, 0);
    for (int index = 0; index < count; index++) feed(events[index].data.ptr);
}

void close_devices(void) {
    for (struct device *device = devices; device < devices + MAX_DEVICES; device++)
        if (device->is_open) close_device(device);
}

bool has_random_input(pid_t process) {
    char path[64];
    struct stat status;
    snprintf(path, sizeof path, "/proc/%d/fd/0", process);
    if (hungry_devices < 0 || stat(path, &status) || !S_ISSOCK(status.st_mode)) return false;
    for (const struct device *device = devices; device < devices + MAX_DEVICES; device++)
        if (device->is_open && device->inode == status.st_ino) return true;
    return false;
}

static bool names_a_device(pid_t thread, uint64_t path) {
    char name[PATH_MAX];
    if (!read_string(thread, path, name, sizeof name)) return false;
    if (!strcmp(name, KERNELS_UUID)) observe_kernels_uuid(&page->observations);
    /* The kernel cannot open a socket again by its name. */
    if (!strcmp(name, "/dev/stdin")) return has_random_input(thread);
    return !strcmp(name, "/dev/urandom") || !strcmp(name, "/dev/random");
}

/* The answer is a socket that we keep full. A file would end, and a pipe would cut a large read short. */
bool answer_device(const struct seccomp_notif *call, uint64_t path, int flags) {
    if (flags & (O_ACCMODE | O_PATH | O_DIRECTORY) || !names_a_device(call->pid, path)) return false;
    struct device *device = devices;
    while (device < devices + MAX_DEVICES && device->is_open) device++;
    if (hungry_devices < 0) hungry_devices = epoll_create1(EPOLL_CLOEXEC);
    int ends[2];
    if (device == devices + MAX_DEVICES || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends)) return false;
    if (epoll_ctl(hungry_devices, EPOLL_CTL_ADD, ends[0], &(struct epoll_event){EPOLLOUT, {.ptr = device}})) {
        close(ends[0]), close(ends[1]);
        return false;
    }
    struct caller *caller = caller_of(call->pid);
    struct stat status = {0};
    fstat(ends[1], &status);
    *device = (struct device){true, ends[0], status.st_ino, key_of_caller(caller, DEVICE, 0, caller->devices++), 0};
    setsockopt(ends[0], SOL_SOCKET, SO_SNDBUF, &(int){DEVICE_BUFFER}, sizeof(int));
    setsockopt(ends[1], SOL_SOCKET, SO_RCVLOWAT, &(int){INT_MAX}, sizeof(int));
    feed(device);
    answer_with_file(call->id, ends[1], flags & O_CLOEXEC);
    close(ends[1]);
    return true;
}
