/* The channel to the runner. When it closes, a sandbox's init exits and the sandbox with it. */
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "init.h"

#define MAX_FRAME (1u << 31)

int control_socket = -1, proxy_socket = -1;

static char unsent[16384];
static size_t unsent_size;
static bool is_gathering;

static int dial(const char *name, int type) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    int folder = open(run_folder, O_PATH | O_CLOEXEC); /* a socket's path has 107 bytes at most */
    snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d/%s", folder, name);
    int channel = socket(AF_UNIX, type | SOCK_CLOEXEC, 0);
    if (channel < 0 || connect(channel, (void *)&address, sizeof address) < 0) die(name);
    close(folder);
    return channel;
}

void open_channels(void) {
    control_socket = dial("control.sock", SOCK_STREAM);
    proxy_socket = dial("proxy.sock", SOCK_SEQPACKET);
}

static void send_all(const char *data, size_t size) {
    while (size && control_socket >= 0) {
        ssize_t sent = send(control_socket, data, size, MSG_NOSIGNAL);
        if (sent < 0 && errno == EINTR) continue;
        if (sent <= 0) lose_runner();
        else data += sent, size -= sent;
    }
}

static bool receive_all(void *buffer, size_t size) {
    for (char *next = buffer; size;) {
        ssize_t got = recv(control_socket, next, size, 0);
        if (got < 0 && errno == EINTR) continue;
        if (got <= 0) return lose_runner(), false;
        next += got, size -= got;
    }
    return true;
}

static void send_unsent(void) { send_all(unsent, unsent_size), unsent_size = 0; }

/* Small pieces leave together, as each send wakes the runner. */
static void add_piece(const void *data, size_t size) {
    if (size > sizeof unsent - unsent_size) send_unsent();
    if (size > sizeof unsent) send_all(data, size);
    else if (size) memcpy(unsent + unsent_size, data, size), unsent_size += size;
}

void gather_reports(void) { is_gathering = true; }

void send_gathered_reports(void) { is_gathering = false, send_unsent(); }

void tell(const void *data, size_t size, const char *format, ...) {
    char head[8192];
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(head + 4, sizeof head - 5, format, arguments);
    va_end(arguments);
    head[4 + length++] = '\n';
    uint32_t total = length + size;
    memcpy(head, &total, 4);
    add_piece(head, 4 + length), add_piece(data, size);
    if (!is_gathering) send_unsent();
}

/* The caller frees the line; `data` points into the same allocation and ends with a NUL.
 * NULL once the runner is gone. */
char *next_command(char **data, size_t *size) {
    uint32_t total;
    if (!receive_all(&total, sizeof total)) return NULL;
    char *frame = total <= MAX_FRAME ? malloc(total + 1) : NULL;
    if (!frame) errno = EMSGSIZE, die("reading a command");
    if (!receive_all(frame, total)) return free(frame), NULL;
    frame[total] = 0;
    char *end = memchr(frame, '\n', total);
    if (!end) errno = EPROTO, die("reading a command");
    *end = 0;
    *data = end + 1;
    *size = total - (end + 1 - frame);
    return frame;
}
