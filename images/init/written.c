/* Reads what a call is about to write to an inherited descriptor, and tells the runner. */
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include "files.h"

#define CHUNK 65536

static char data[CHUNK];

/* A call may copy less than it was asked to, and its caller then asks for the rest. */
static struct copied {
    pid_t thread;
    ino_t source;
    off_t start, end;
} copies[LAST_SPARE_DESCRIPTOR + 1];

static void report_piece(pid_t thread, int output, struct iovec piece) {
    for (size_t done = 0, left; (left = piece.iov_len - done);) {
        ssize_t got = read_memory(thread, (uint64_t)piece.iov_base + done, data, left < CHUNK ? left : CHUNK);
        if (got <= 0) return;
        tell(data, got, "descriptor-output %d", output);
        done += got;
    }
}

static void report_pieces(pid_t thread, int output, uint64_t address, uint64_t count) {
    struct iovec piece;
    for (uint64_t index = 0; index < count && index < IOV_MAX; index++)
        if (read_memory(thread, address + index * sizeof piece, &piece, sizeof piece) == sizeof piece)
            report_piece(thread, output, piece);
}

static void report_messages(pid_t thread, int output, uint64_t address, uint64_t count) {
    struct msghdr message;
    for (uint64_t index = 0; index < count && index < IOV_MAX; index++)
        if (read_memory(thread, address + index * sizeof(struct mmsghdr), &message, sizeof message) == sizeof message)
            report_pieces(thread, output, (uint64_t)message.msg_iov, message.msg_iovlen);
}

__attribute__((format(printf, 2, 3))) static void report_mark(int output, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    tell(data, vsnprintf(data, sizeof data, format, arguments), "descriptor-output %d", output);
    va_end(arguments);
}

/* False if the call will fail, as it does on anything but a file. */
static bool report_offset(int output, mode_t type, int64_t offset) {
    if (!S_ISREG(type) || offset < 0) return false;
    return report_mark(output, "[at byte %lld] ", (long long)offset), true;
}

static void report_unseen(int output, const char *way) { tell(way, strlen(way), "unseen-output %d", output); }

/* Libraries ask where they are and go to the end as they open a file, and that changes no write. */
static void report_seek(int output, long long offset, int origin) {
    if (origin == SEEK_SET) report_mark(output, "[from byte %lld] ", offset);
    else if (offset) report_mark(output, "[from %+lld bytes after %s] ", offset, origin == SEEK_END ? "the end" : "here");
}

/* Returns false if it is no call that works on files alone. */
static bool report_file_call(const struct seccomp_notif *call, int output, mode_t type) {
    const __u64 *arguments = call->data.args;
    long long first = arguments[1], second = arguments[2], third = arguments[3];
    int number = call->data.nr;
    if (number != SYS_lseek && number != SYS_ftruncate && number != SYS_fallocate && number != SYS_mmap) return false;
    if (!S_ISREG(type)) return true;
    if (number == SYS_lseek) report_seek(output, first, (int)second);
    else if (number == SYS_ftruncate) report_mark(output, "[cut to %lld bytes] ", first);
    else if (number == SYS_fallocate) report_mark(output, "[allocation %d of %lld bytes at %lld] ", (int)first, third, second);
    else if (second & PROT_WRITE) report_unseen(output, "through mmap");
    return true;
}

static off_t offset_of(pid_t thread, int descriptor, uint64_t address) {
    char text[64];
    off_t offset;
    if (address) return read_memory(thread, address, &offset, sizeof offset) == sizeof offset ? offset : -1;
    return read_file(text, sizeof text, "/proc/%d/fdinfo/%d", thread, descriptor) > 4 ? atoll(text + 4) : -1;
}

/* Returns -1 unless it is an ordinary file. To read a pipe would take its content from the caller. */
static int open_source(pid_t thread, int descriptor, struct stat *status) {
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fd/%d", thread, descriptor);
    return stat(path, status) || !S_ISREG(status->st_mode) ? -1 : open(path, O_RDONLY | O_CLOEXEC);
}

/* Callers fall back on write() where a copy fails, and that must not count twice. */
static bool will_copy(const struct seccomp_notif *call, int source, int file, mode_t type) {
    if (call->data.nr == SYS_copy_file_range) return !syscall(SYS_copy_file_range, source, NULL, file, NULL, 0, 0);
    return S_ISFIFO(type) || (call->data.nr == SYS_sendfile && !(fcntl(file, F_GETFL) & O_APPEND));
}

static void report_copy(const struct seccomp_notif *call, int output, int file, mode_t type) {
    const __u64 *arguments = call->data.args;
    bool is_sendfile = call->data.nr == SYS_sendfile;
    struct stat status;
    int descriptor = arguments[is_sendfile], source = open_source(call->pid, descriptor, &status);
    if (source < 0 && call->data.nr == SYS_splice) report_unseen(output, "by a splice");
    if (source < 0) return;
    off_t start = offset_of(call->pid, descriptor, arguments[1 + is_sendfile]), next = start;
    uint64_t size = arguments[is_sendfile ? 3 : 4];
    if (start >= 0 && start < status.st_size && will_copy(call, source, file, type)) {
        struct copied *last = &copies[output];
        off_t end = size < (uint64_t)(status.st_size - start) ? start + (off_t)size : status.st_size;
        bool is_same = last->thread == (pid_t)call->pid && last->source == status.st_ino;
        /* On a socket that is full, the very same call is made again. */
        if (is_same && start < last->end && (start > last->start || (start == last->start && S_ISSOCK(type)))) next = last->end;
        *last = (struct copied){call->pid, status.st_ino, start, end > next ? end : next};
        if (!is_sendfile && arguments[3]) report_offset(output, type, offset_of(call->pid, -1, arguments[3]));
        for (ssize_t got; next < end && (got = pread(source, data, end - next < CHUNK ? end - next : CHUNK, next)) > 0; next += got)
            tell(data, got, "descriptor-output %d", output);
    } else if (start >= status.st_size) {
        copies[output].thread = 0;
    }
    close(source);
}

int written_descriptor(const struct seccomp_notif *call) {
    switch (call->data.nr) {
    case SYS_write: case SYS_writev: case SYS_pwrite64: case SYS_pwritev: case SYS_pwritev2:
    case SYS_sendto: case SYS_sendmsg: case SYS_sendmmsg: case SYS_sendfile:
    case SYS_lseek: case SYS_ftruncate: case SYS_fallocate:
        return call->data.args[0];
    case SYS_mmap: return call->data.args[4];
    case SYS_copy_file_range: case SYS_splice: return call->data.args[2];
    default: return -1;
    }
}

void report_written(const struct seccomp_notif *call, int output, int file, mode_t type) {
    const __u64 *arguments = call->data.args;
    int number = call->data.nr;
    if (report_file_call(call, output, type)) return;
    bool has_offset = number == SYS_pwrite64 || number == SYS_pwritev || (number == SYS_pwritev2 && (int64_t)arguments[3] != -1);
    bool is_sent = number == SYS_sendto || number == SYS_sendmsg || number == SYS_sendmmsg;
    if ((has_offset && !report_offset(output, type, arguments[3])) || (is_sent && !S_ISSOCK(type))) return;
    switch (number) {
    case SYS_write: case SYS_pwrite64: case SYS_sendto:
        return report_piece(call->pid, output, (struct iovec){(void *)arguments[1], arguments[2]});
    case SYS_writev: case SYS_pwritev: case SYS_pwritev2: return report_pieces(call->pid, output, arguments[1], arguments[2]);
    case SYS_sendmsg: return report_messages(call->pid, output, arguments[1], 1);
    case SYS_sendmmsg: return report_messages(call->pid, output, arguments[1], arguments[2]);
    default: return report_copy(call, output, file, type);
    }
}

void forget_copies(void) { memset(copies, 0, sizeof copies); }
