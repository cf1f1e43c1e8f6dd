/* The channel to the runner. When it closes the init exits, and the sandbox ends with it. */
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "init.h"

#define MAX_FRAME (1u << 31)

int control_socket = -1, gateway_socket = -1;

static int dial(const char *path, int type) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    strncpy(address.sun_path, path, sizeof address.sun_path - 1);
    int channel = socket(AF_UNIX, type | SOCK_CLOEXEC, 0);
    if (channel < 0 || connect(channel, (void *)&address, sizeof address) < 0) die(path);
    return channel;
}

void open_channels(void) {
    control_socket = dial(SANDBOX_DIR "/run/control.sock", SOCK_STREAM);
    gateway_socket = dial(SANDBOX_DIR "/run/gateway.sock", SOCK_SEQPACKET);
}

static void send_all(const char *data, size_t size) {
    while (size) {
        ssize_t sent = send(control_socket, data, size, MSG_NOSIGNAL);
        if (sent < 0 && errno == EINTR) continue;
        if (sent <= 0) _exit(0);
        data += sent, size -= sent;
    }
}

static void receive_all(void *buffer, size_t size) {
    for (char *next = buffer; size;) {
        ssize_t got = recv(control_socket, next, size, 0);
        if (got < 0 && errno == EINTR) continue;
        if (got <= 0) _exit(0);
        next += got, size -= got;
    }
}

void tell(const void *data, size_t size, const char *format, ...) {
    char head[256];
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(head + 4, sizeof head - 5, format, arguments);
    va_end(arguments);
    head[4 + length++] = '\n';
    uint32_t total = length + size;
    memcpy(head, &total, 4);
    send_all(head, 4 + length);
    send_all(data, size);
}

/* The caller frees the line; `data` points into the same allocation and ends with a NUL. */
char *next_command(char **data, size_t *size) {
    uint32_t total;
    receive_all(&total, sizeof total);
    char *frame = total <= MAX_FRAME ? malloc(total + 1) : NULL;
    if (!frame) errno = EMSGSIZE, die("reading a command");
    receive_all(frame, total);
    frame[total] = 0;
    char *end = memchr(frame, '\n', total);
    if (!end) errno = EPROTO, die("reading a command");
    *end = 0;
    *data = end + 1;
    *size = total - (end + 1 - frame);
    return frame;
}
