/* The init's event loop, and the commands that it takes from the runner. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "init.h"

#define USAGE_INTERVAL (50 * MILLISECOND)
#define FIRST_SURVEY_INTERVAL (MILLISECOND / 5)
#define LAST_SURVEY_INTERVAL (8 * MILLISECOND)

enum { CONTROL, CHILDREN, OUTPUT, ERRORS, INPUT, DNS, CALLS, SHIMS, TEMPLATE, SOURCES };

static int child_signals;
static int64_t next_survey = NEVER, survey_interval, next_usage_check;
static struct activity reported;

static int wait_for(struct pollfd sources[SOURCES], int64_t duration) {
    int descriptors[] = {control_socket, child_signals, agent_output[0], agent_output[1],
                         input_waiting() ? agent_input : -1, dns_socket, notifications, shim_socket,
                         template_socket};
    for (int index = 0; index < SOURCES; index++)
        sources[index] = (struct pollfd){descriptors[index], index == INPUT ? POLLOUT : POLLIN, 0};
    if (duration < 0) duration = 0;
    return ppoll(sources, SOURCES, &(struct timespec){duration / SECOND, duration % SECOND}, NULL);
}

static struct activity survey(void) {
    struct pollfd sources[SOURCES];
    struct activity activity = survey_threads();
    wait_for(sources, 0);
    for (int index = CHILDREN; index < SOURCES; index++)
        if (sources[index].revents) activity.idle = false;
    if (connects_undecided() || queries_undecided() || spawns_undecided()) activity.idle = false;
    return activity;
}

static void report_if_idle(void) {
    reported = survey();
    if (!reported.idle) {
        if (survey_interval < LAST_SURVEY_INTERVAL) survey_interval *= 2;
        next_survey = real_now() + survey_interval;
        return;
    }
    next_survey = NEVER;
    long long due = reported.next_deadline;
    tell(NULL, 0, "idle %lld %d %llu", due == NEVER ? -1 : due - page->skipped - real_now(),
         reported.unknown_timer, (unsigned long long)reported.signature);
}

/* Never goes past the next timer, and does nothing if a thread has run since the report. */
static void skip_if_still_idle(int64_t amount) {
    struct activity now = agent_pid ? survey() : (struct activity){0};
    if (!now.idle || !reported.idle || now.signature != reported.signature) {
        tell(NULL, 0, "skipped -1");
        return;
    }
    int64_t until_timer = now.next_deadline - page->skipped - real_now();
    if (amount > until_timer) amount = until_timer;
    if (amount < 0 || now.unknown_timer) amount = 0;
    if (amount) skip_time(amount);
    tell(NULL, 0, "skipped %lld", (long long)amount);
}

static void obey(void) {
    char *data, verb[32] = "";
    size_t size;
    char *line = next_command(&data, &size);
    long long first = 0, second = 0;
    sscanf(line, "%31s %lld %lld", verb, &first, &second);
#define IS(name) !strcmp(verb, name)
    if (IS("run")) start_agent(line + 3, data, size);
    else if (IS("input")) queue_input(data, size);
    else if (IS("input-end")) end_input();
    else if (IS("resolved")) decide_name(first, second);
    else if (IS("connected")) decide_connect(first, second);
    else if (IS("spawned")) decide_spawn(first, second);
    else if (IS("get")) send_file(data);
    else if (IS("put")) put_file(first, second, data, size), tell(NULL, 0, "put");
    else if (IS("divert")) divert_connect(first, second);
    else if (IS("dial")) dial_for_gateway(first, second);
    else if (IS("listening")) tell_listening();
    else if (IS("reserve")) reserve_port(first);
    else if (IS("stall")) stall_connect(first);
    else if (IS("watch")) survey_interval = FIRST_SURVEY_INTERVAL, next_survey = real_now() + bounded(first);
    else if (IS("skip")) skip_if_still_idle(bounded(first));
    else if (IS("advance") && page) __atomic_add_fetch(&page->wall_offset, first, __ATOMIC_SEQ_CST);
    else if (IS("signal") && agent_pid) kill(-agent_pid, first);
    else if (IS("stop")) stop_agent(NULL);
    else if (IS("reset")) reset_sandbox(data, size);
    free(line);
}

int main(int count, char **arguments) {
    if (getpid() != 1) run_as_shim(arguments);
    open_channels();
    if (count > 1 && !strcmp(arguments[1], "--own-network")) make_own_network();
    open_dns();
    open_shim_socket();
    drop_privileges();
    sigset_t children;
    sigemptyset(&children);
    sigaddset(&children, SIGCHLD);
    sigprocmask(SIG_BLOCK, &children, NULL);
    signal(SIGPIPE, SIG_IGN);
    child_signals = signalfd(-1, &children, SFD_CLOEXEC | SFD_NONBLOCK);
    if (child_signals < 0) die("watching for the agent's exit");
    tell(NULL, 0, "ready");

    for (;;) {
        struct pollfd sources[SOURCES];
        int64_t wake = next_survey < next_usage_check ? next_survey : next_usage_check;
        wait_for(sources, agent_pid ? wake - real_now() : 3600 * SECOND);
        /* Output first, so that it is reported before the request that followed it. */
        if (sources[OUTPUT].revents) pump_output(0);
        if (sources[ERRORS].revents) pump_output(1);
        if (sources[INPUT].revents) pump_input();
        if (sources[DNS].revents) handle_query();
        if (sources[CALLS].revents & POLLIN) handle_notification();
        if (sources[SHIMS].revents) serve_shim();
        if (sources[TEMPLATE].revents) hear_template();
        if (sources[CONTROL].revents) obey();
        if (sources[CHILDREN].revents) {
            struct signalfd_siginfo ignored;
            while (read(child_signals, &ignored, sizeof ignored) > 0) {}
            reap_children();
        }
        if (!agent_pid) continue;
        if (real_now() >= next_usage_check) {
            enforce_limits();
            next_usage_check = real_now() + USAGE_INTERVAL / (tend_stalled_connects() ? 10 : 1);
        }
        if (real_now() >= next_survey) report_if_idle();
    }
}
