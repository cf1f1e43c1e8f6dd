/* The caller's terminal, in a recording.
 *
 * It is kept in the modes of the agent's terminal, so it edits lines, echoes and turns keys into
 * signals as it would without us. We read it only when the agent waits for input, and only in the
 * foreground: what is typed ahead for the shell stays there. */
#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "streams.h"

#define INTERVAL (25 * MILLISECOND)
#define ECHO_PATIENCE SECOND
#define LINE_SIZE 4096
/* TCSETS2 and its kin, whose header cannot be included beside termios.h. */
#define SET_MODES_2(number) _IOW('T', 0x2B + number, char[44])

static const unsigned MODE_REQUESTS[] = {TCSETS, TCSETSW, TCSETSF, SET_MODES_2(0), SET_MODES_2(1),
                                         SET_MODES_2(2), TCFLSH, FIONREAD};

static int callers_terminal = -1, timer = -1;
static pid_t runner, callers_group;
static bool has_job_control, is_open, has_changed_modes, agent_chose_modes, keys_can_wait;
static struct termios original, mirrored;
static struct winsize size_now;
/* Both terminals echo what is typed. This is the agent's terminal's echo, still to be left out. */
static char echo[4 * LINE_SIZE];
static size_t echo_size;
static int64_t echo_expires, last_passed;

static void tick_in(int64_t delay) {
    timerfd_settime(timer, 0, &(struct itimerspec){{0, INTERVAL}, {0, delay}}, NULL);
}

int open_mirror(int callers) {
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", callers);
    callers_terminal = open(path, O_RDWR | O_NOCTTY | O_NONBLOCK | O_CLOEXEC);
    if (callers_terminal < 0) callers_terminal = fcntl(callers, F_DUPFD_CLOEXEC, 3);
    runner = getppid(), callers_group = getpgrp();
    has_job_control = tcgetpgrp(callers_terminal) > 0;
    tcgetattr(callers_terminal, &original);
    ioctl(callers_terminal, TIOCGWINSZ, &size_now);
    open_terminal(&original, size_now.ws_row, size_now.ws_col);
    ioctl(terminal_master, TIOCSWINSZ, &size_now);
    mirrored = original, is_open = true;
    timer = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
    tick_in(INTERVAL);
    return callers_terminal;
}

/* We have left the caller's session, so we ask about the runner. */
static bool is_foreground(void) {
    char status[512];
    int group = 0;
    if (!has_job_control) return true;
    read_file(status, sizeof status, "/proc/%d/stat", runner);
    const char *fields = strrchr(status, ')');
    return fields && sscanf(fields, ") %*c %*d %*d %*d %*d %d", &group) == 1 && group == callers_group;
}

static bool are_equal(const struct termios *one, const struct termios *other) {
    return one->c_iflag == other->c_iflag && one->c_oflag == other->c_oflag &&
           one->c_lflag == other->c_lflag && !memcmp(one->c_cc, other->c_cc, VEOL2 + 1);
}

/* Others change the caller's terminal too: the shell while we are stopped, a pager after us. */
void mirror_modes(void) {
    struct termios agents, callers;
    if (!is_open || tcgetattr(terminal_master, &agents) || tcgetattr(callers_terminal, &callers)) return;
    bool agent_changed = !are_equal(&agents, &mirrored);
    if (!(agent_changed || !are_equal(&callers, &mirrored)) || !is_foreground()) return;
    mirrored = agent_changed ? agents : callers;
    if (!has_changed_modes && agent_changed) original = callers;
    has_changed_modes |= agent_chose_modes = agent_changed;
    tcsetattr(agent_changed ? callers_terminal : terminal_master, TCSANOW, &mirrored);
}

static void mirror_size(void) {
    struct winsize size;
    if (ioctl(callers_terminal, TIOCGWINSZ, &size) || !memcmp(&size, &size_now, sizeof size)) return;
    size_now = size;
    drain_output();
    tell(NULL, 0, "resized %d %d", size.ws_row, size.ws_col);
    ioctl(terminal_master, TIOCSWINSZ, &size);
}

static bool has_all(tcflag_t flags, tcflag_t wanted) { return (flags & wanted) == wanted; }

size_t adapt_output(char *data, size_t size) {
    mirror_modes();
    if (has_all(mirrored.c_oflag, OPOST | ONLCR)) { /* the caller's terminal adds its own */
        size_t kept = 0;
        for (size_t index = 0; index < size; index++)
            if (data[index] != '\r' || index + 1 == size || data[index + 1] != '\n') data[kept++] = data[index];
        size = kept;
    }
    if (!echo_size || real_now() > echo_expires) return echo_size = 0, size;
    size_t length = size < echo_size ? size : echo_size;
    char *found = memmem(data, size, echo, length);
    if (!found) return size;
    memmove(found, found + length, data + size - found - length);
    memmove(echo, echo + length, echo_size -= length);
    return size - length;
}

static void expect_echo(const char *text, size_t size) {
    if (echo_size + size > sizeof echo) return;
    memcpy(echo + echo_size, text, size);
    echo_size += size, echo_expires = real_now() + ECHO_PATIENCE;
}

/* Such a key got through the caller's terminal only because Ctrl-V came before it. */
static bool needs_quoting(unsigned char key) {
    static const int special[] = {VINTR, VQUIT, VERASE, VKILL, VEOF, VSTART, VSTOP, VSUSP, VREPRINT, VWERASE, VLNEXT};
    if (!key || !has_all(mirrored.c_lflag, ICANON | IEXTEN)) return false;
    for (size_t index = 0; index < sizeof special / sizeof *special; index++)
        if (key == mirrored.c_cc[special[index]]) return true;
    return key == '\r' && mirrored.c_iflag & ICRNL;
}

/* The keys that make the agent's terminal yield what the caller's has yielded. */
static size_t keys_for(const unsigned char *line, size_t size, char *keys) {
    tcflag_t flags = mirrored.c_lflag;
    size_t count = 0;
    for (const unsigned char *key = line; key < line + size; key++) {
        bool is_enter = *key == '\n' && (flags & ICANON || mirrored.c_iflag & ICRNL);
        if (needs_quoting(*key)) {
            keys[count++] = mirrored.c_cc[VLNEXT];
            if (has_all(flags, ECHO | ECHOCTL)) expect_echo("^\b", 2);
        }
        keys[count++] = is_enter && !(flags & ICANON) ? '\r' : *key;
        if (has_all(flags, ECHO | ECHOCTL) && iscntrl(*key) && *key != '\t' && !is_enter)
            expect_echo((char[]){'^', *key ^ 0100}, 2);
        else if (flags & ECHO || (is_enter && has_all(flags, ICANON | ECHONL)))
            expect_echo((const char *)key, 1);
    }
    if (flags & ICANON && (!size || line[size - 1] != '\n')) keys[count++] = mirrored.c_cc[VEOF];
    return count;
}

static bool has_keys(int terminal) {
    struct pollfd source = {terminal, POLLIN, 0};
    return poll(&source, 1, 0) > 0 && source.revents == POLLIN;
}

static bool pass_keys(bool are_awaited) {
    unsigned char line[LINE_SIZE];
    char keys[2 * LINE_SIZE + 1];
    if (!is_open || terminal_master < 0 || !has_keys(callers_terminal) || !is_foreground()) return false;
    drain_output();
    mirror_modes();
    bool by_line = mirrored.c_lflag & ICANON;
    if (keys_source().fd >= 0 || (by_line && has_keys(terminal_slave))) return false;
    if (!(are_awaited || (!by_line && agent_chose_modes) || someone_awaits_keys())) return false;
    ssize_t got = has_keys(callers_terminal) ? read(callers_terminal, line, sizeof line) : -1;
    if (got < 0 || (got == 0 && !by_line)) return false;
    size_t count = keys_for(line, got, keys);
    tell(keys, count, "keys %d %d", by_line, (mirrored.c_lflag & ECHO) != 0);
    queue_keys(keys, count);
    return true;
}

/* A program that only looks whether there is input never waits, so we would not find it waiting. */
void add_mirror_rules(void) {
    for (size_t index = 0; index < sizeof MODE_REQUESTS / sizeof *MODE_REQUESTS; index++)
        watch_call_if(SYS_ioctl, 1, EQUALS, MODE_REQUESTS[index]);
    watch_call_if(SYS_pselect6, 0, EQUALS, 1), watch_call_if(SYS_ppoll, 1, EQUALS, 1);
#ifdef SYS_poll
    watch_call_if(SYS_select, 0, EQUALS, 1), watch_call_if(SYS_poll, 1, EQUALS, 1);
#endif
}

void before_terminal_call(const struct seccomp_notif *call) {
    const unsigned long long *arguments = call->data.args;
    if (!is_open) return;
    if (call->data.nr != SYS_ioctl) {
        if (has_keys(callers_terminal) && call_awaits_keys(call->pid, call->data.nr, arguments)) pass_keys(true);
        return;
    }
    unsigned request = arguments[1];
    if (!is_the_terminal(call->pid, arguments[0])) return;
    if (request == FIONREAD) {
        pass_keys(true);
        return;
    }
    flush_terminal();
    mirror_modes();
    bool discards = request == TCSETSF || request == SET_MODES_2(2) ||
                    (request == TCFLSH && (int)arguments[2] != TCOFLUSH);
    if (discards && is_foreground()) tcflush(callers_terminal, TCIFLUSH);
    tick_in(MILLISECOND);
}

void mirror_sources(struct pollfd sources[2]) {
    bool reads = is_open && terminal_master >= 0 && !keys_can_wait;
    sources[0] = (struct pollfd){timer, POLLIN, 0};
    sources[1] = (struct pollfd){reads ? callers_terminal : -1, POLLIN, 0};
}

void on_mirror_sources(const struct pollfd sources[2]) {
    uint64_t ticks;
    if (sources[0].revents && read(timer, &ticks, sizeof ticks) > 0) {
        mirror_modes();
        mirror_size();
        keys_can_wait = false;
    }
    if (!sources[1].revents) return;
    keys_can_wait = !pass_keys(false);
    /* The next of many pasted lines is soon wanted. */
    if (!keys_can_wait) last_passed = real_now();
    else if (real_now() - last_passed < INTERVAL) tick_in(MILLISECOND / 4);
}

/* Output still passes, for a child that outlives the agent. */
void close_mirror(void) {
    struct termios callers;
    if (!is_open) return;
    if (has_changed_modes && !tcgetattr(callers_terminal, &callers) && are_equal(&callers, &mirrored))
        tcsetattr(callers_terminal, TCSANOW, &original);
    close(timer);
    timer = -1, is_open = false;
}
