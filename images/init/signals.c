/* Gives the agent each signal from outside once, and tells the runner of it.
 *
 * A signal to the caller's process group reaches the agent by itself, unless the agent is on a
 * terminal of ours. One to the runner alone never does. The runner cannot tell the two apart, but
 * a second process in that group can: we ourselves, or a listener that stays there when we leave. */
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "streams.h"

/* How long after us the runner may speak of the same signal. */
#define RUNNERS_DELAY (5 * SECOND)
#define LISTENERS_DELAY_MS 2000

static const int PASSED[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};

static int arrivals = -1;
static bool has_listener, agent_is_stopped;
static pid_t runner, callers_group;
static struct { int count; int64_t at; } to_group[NSIG];

/* Answers any message with an empty record, once it has sent all that came before. */
static _Noreturn void listen_in_group(int signals, int channel) {
    for (int descriptor = 0; descriptor < 256; descriptor++)
        if (descriptor != signals && descriptor != channel) close(descriptor);
    for (;;) {
        struct pollfd sources[] = {{signals, POLLIN, 0}, {channel, POLLIN, 0}};
        struct signalfd_siginfo arrival;
        poll(sources, 2, -1);
        while (read(signals, &arrival, sizeof arrival) > 0) send(channel, &arrival, sizeof arrival, 0);
        if (!sources[1].revents) continue;
        if (recv(channel, &arrival, 1, 0) <= 0) _exit(0);
        send(channel, &(struct signalfd_siginfo){0}, sizeof arrival, 0);
    }
}

void catch_signals(bool leaves_group) {
    sigset_t set;
    int channel[2];
    sigemptyset(&set);
    for (size_t index = 0; index < sizeof PASSED / sizeof *PASSED; index++) sigaddset(&set, PASSED[index]);
    if (leaves_group) sigaddset(&set, SIGTSTP), sigaddset(&set, SIGTTIN), sigaddset(&set, SIGTTOU);
    sigprocmask(SIG_BLOCK, &set, NULL);
    signal(SIGXFSZ, SIG_IGN); /* we write the agent's output, under the caller's limits */
    runner = getppid(), callers_group = getpgrp();
    arrivals = signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK);
    if (arrivals < 0) die("watching for signals");
    if (!leaves_group) return;
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, channel)) die("watching for signals");
    /* The runner's child, since each of ours counts as a part of the run. */
    long listener = syscall(SYS_clone, CLONE_PARENT | SIGCHLD, 0, 0, 0, 0);
    if (listener < 0) die("watching for signals");
    if (!listener) listen_in_group(arrivals, channel[1]);
    close(arrivals), close(channel[1]);
    arrivals = channel[0], has_listener = true;
    fcntl(arrivals, F_SETFL, O_NONBLOCK);
}

struct pollfd signal_source(void) { return (struct pollfd){arrivals, POLLIN, 0}; }

static pid_t agents_group(void) {
    pid_t foreground = terminal_master < 0 ? -1 : tcgetpgrp(terminal_master);
    return foreground > 1 && foreground != getpgrp() ? foreground : agent_pid;
}

void signal_agent(int number, bool is_to_group) {
    if (agent_pid) kill(is_to_group ? -agents_group() : agent_pid, number);
}

static void report(int number, bool is_to_group) {
    drain_output();
    note_input_taken(NULL);
    tell(NULL, 0, "signalled %d %d", number, is_to_group);
}

static void on_signal_to_group(int number, pid_t sender) {
    if (real_now() - to_group[number].at > RUNNERS_DELAY) to_group[number].count = 0;
    to_group[number].count++, to_group[number].at = real_now();
    if (!agent_pid || sender == runner || is_agents(sender)) return;
    if (number == SIGTTIN || number == SIGTTOU) return;
    bool has_it = getpgid(agent_pid) == callers_group;
    /* Without us the agent would lead the group, and so could not have left it. */
    if (!has_it && !has_listener && runner != callers_group) return;
    report(number, true);
    if (!has_it) signal_agent(number, true);
}

/* Returns whether the listener's answer was among them. */
static bool read_arrivals(void) {
    struct signalfd_siginfo arrival;
    ssize_t got;
    bool is_answered = false;
    while ((got = read(arrivals, &arrival, sizeof arrival)) > 0)
        if (arrival.ssi_signo) on_signal_to_group(arrival.ssi_signo, arrival.ssi_pid);
        else is_answered = true;
    if (got < 0 && errno == EAGAIN) return is_answered;
    /* Only SIGKILL ends the listener, and that was for the whole group. */
    signal_agent(SIGKILL, true), signal_agent(SIGKILL, false);
    end_signals();
    return true;
}

void hear_signals(void) {
    if (arrivals >= 0) read_arrivals();
}

void on_signal_to_runner(int number) {
    if (number <= 0 || number >= NSIG || !agent_pid) return;
    if (has_listener && send(arrivals, "?", 1, MSG_NOSIGNAL) > 0)
        while (poll(&(struct pollfd){arrivals, POLLIN, 0}, 1, LISTENERS_DELAY_MS) > 0 && !read_arrivals()) {}
    hear_signals();
    if (to_group[number].count && real_now() - to_group[number].at <= RUNNERS_DELAY) {
        to_group[number].count--;
        return;
    }
    /* With an image, nothing tells us whom it was for. */
    report(number, !is_watching);
    signal_agent(number, !is_watching);
}

void continue_agent(void) {
    if (!agent_is_stopped) return;
    agent_is_stopped = false;
    signal_agent(SIGCONT, true), signal_agent(SIGCONT, false);
}

/* The caller's shell sees only the runner, which therefore stops and goes on with the agent.
 * Nobody types `fg` in a replay. */
void follow_stops(void) {
    siginfo_t change = {0};
    if (!agent_pid || waitid(P_PID, agent_pid, &change, WSTOPPED | WCONTINUED | WNOHANG) || !change.si_pid) return;
    if (change.si_code == CLD_CONTINUED) {
        if (agent_is_stopped) kill(runner, SIGCONT);
        agent_is_stopped = false;
    } else if (change.si_code == CLD_STOPPED) {
        agent_is_stopped = true;
        flush_terminal();
        if (is_watching) mirror_modes(), tell(NULL, 0, "stopped %d", change.si_status);
        else continue_agent();
    }
}

void end_signals(void) {
    if (arrivals >= 0) close(arrivals);
    if (agent_is_stopped && is_watching) kill(runner, SIGCONT);
    arrivals = -1, has_listener = agent_is_stopped = false;
}
