/* The agent's terminal. We lead its session, as a shell would, so that the agent can be stopped
 * and its end hangs up on nobody. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "streams.h"

int terminal_master = -1, terminal_slave = -1;

static char *keys;
static size_t keys_size;

void open_terminal(const struct termios *modes, int rows, int columns) {
    terminal_master = open("/dev/ptmx", O_RDWR | O_NOCTTY | O_CLOEXEC);
    if (terminal_master < 0 || unlockpt(terminal_master)) die("making a terminal");
    terminal_slave = ioctl(terminal_master, TIOCGPTPEER, O_RDWR | O_NOCTTY | O_CLOEXEC);
    setsid();
    if (terminal_slave < 0 || ioctl(terminal_slave, TIOCSCTTY, 0)) die("making a terminal");
    if (modes) tcsetattr(terminal_master, TCSANOW, modes);
    resize_terminal(rows, columns);
}

void resize_terminal(int rows, int columns) {
    ioctl(terminal_master, TIOCSWINSZ, &(struct winsize){.ws_row = rows, .ws_col = columns});
}

void queue_keys(const char *data, size_t size) {
    if (terminal_master < 0 || !size) return;
    keys = realloc(keys, keys_size + size);
    if (!keys) die("holding what was typed");
    memcpy(keys + keys_size, data, size);
    keys_size += size;
    pump_keys();
}

struct pollfd keys_source(void) { return (struct pollfd){keys_size ? terminal_master : -1, POLLOUT, 0}; }

void pump_keys(void) {
    ssize_t sent = write(terminal_master, keys, keys_size);
    if (sent < 0 && errno != EAGAIN) keys_size = 0;
    if (sent > 0) memmove(keys, keys + sent, keys_size -= sent);
    /* The kernel hands keys over later, unless somebody looks. Until then the agent seems idle. */
    poll(&(struct pollfd){terminal_slave, POLLIN, 0}, 1, 0);
}

void hang_up_terminal(void) {
    if (terminal_master >= 0) close(terminal_master);
    if (terminal_slave >= 0) close(terminal_slave);
    terminal_master = terminal_slave = -1;
    keys_size = 0;
}
