/* The init's event loop, and the commands that it takes from the runner. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/signalfd.h>
#include <time.h>
#include <unistd.h>

#include "files.h"

#define USAGE_INTERVAL (50 * MILLISECOND)
#define LONG_SKIP (500 * MILLISECOND)
#define FIRST_SURVEY_INTERVAL (MILLISECOND / 5)
#define LAST_SURVEY_INTERVAL (8 * MILLISECOND)
#define REST_FACTOR 4

enum { CONTROL, CHILDREN, CALLS, TEMPLATE, OWN_SOURCES };

/* Streams come before the parts that make steps, so that output is reported before the request that followed it. */
const struct part *const PARTS[] = {&pauses_part,  &threads_part,  &sources_part, &clock_part,
                                    &streams_part, &descriptors_part, &inbound_part, &network_part,
                                    &nesting_part, &files_part,    &commands_part, &locks_part, NULL};

static int child_signals;
static int64_t next_survey = NEVER, survey_interval, next_usage_check;
static struct activity reported;

struct sources {
    struct pollfd all[MAX_SOURCES + LAST_SPARE_DESCRIPTOR];
    int count, first_of_part[sizeof PARTS / sizeof *PARTS];
};

static void wait_for(struct sources *sources, int64_t duration) {
    int own[] = {control_socket, child_signals, notifications, template_socket};
    for (int index = 0; index < OWN_SOURCES; index++)
        sources->all[index] = (struct pollfd){own[index], POLLIN, 0};
    sources->count = OWN_SOURCES;
    EACH_PART(part) {
        sources->first_of_part[next - PARTS] = sources->count;
        if (part->add_sources) sources->count += part->add_sources(sources->all + sources->count);
    }
    if (duration < 0) duration = 0;
    ppoll(sources->all, sources->count, &(struct timespec){duration / SECOND, duration % SECOND}, NULL);
}

static struct activity survey(void) {
    struct sources sources;
    struct activity activity = survey_threads();
    wait_for(&sources, 0);
    for (int index = CHILDREN; index < sources.count; index++)
        if (sources.all[index].revents) activity.idle = false;
    if (connects_undecided() || queries_undecided() || spawns_undecided() || is_paused()) activity.idle = false;
    return activity;
}

/* The agent's calls wait while we survey, and a browser has a hundred threads. */
static void report_if_idle(void) {
    static int64_t rest_until;
    if (real_now() < rest_until) {
        next_survey = rest_until;
        return;
    }
    clock_t before = clock();
    reported = survey();
    rest_until = real_now() + REST_FACTOR * (clock() - before) * (SECOND / CLOCKS_PER_SEC);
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
    if (amount >= LONG_SKIP) await_file_clock_tick();
    if (amount) skip_time(amount);
    note_clock_offset();
    tell(NULL, 0, "skipped %lld", (long long)amount);
}

static void obey(const struct command *command) {
    long long first = command->first, second = command->second;
    EACH_PART(part)
        if (part->obey && part->obey(command)) return;
    if (IS("run")) start_agent(command->words, command->data, command->size);
    else if (IS("entropy")) entropy_scheme = first;
    else if (IS("spawned")) decide_spawn(first, second);
    else if (IS("get")) send_file(command->data);
    else if (IS("put") && !is_watching)
        put_file(first, second, command->data, command->size), tell(NULL, 0, "put");
    else if (IS("watch")) survey_interval = FIRST_SURVEY_INTERVAL, next_survey = real_now() + bounded(first);
    else if (IS("skip")) skip_if_still_idle(bounded(first));
    else if (IS("advance") && page) __atomic_add_fetch(&page->wall_offset, first, __ATOMIC_SEQ_CST);
    else if (IS("stop")) stop_agent(NULL);
    else if (IS("reset") && !is_watching) reset_sandbox(command->data, command->size);
}

static void take_command(void) {
    char verb[32] = "";
    struct command command = {.verb = verb};
    char *line = next_command(&command.data, &command.size);
    if (!line) return;
    sscanf(line, "%31s %lld %lld", verb, &command.first, &command.second);
    command.words = line + strlen(verb);
    obey(&command);
    note_clock_offset();
    free(line);
}

static void serve(const struct sources *sources) {
    const struct pollfd *own = sources->all;
    EACH_PART(part)
        if (part->on_sources) part->on_sources(own + sources->first_of_part[next - PARTS]);
    if (own[CALLS].revents & POLLIN) handle_notification();
    else if (own[CALLS].revents & POLLHUP && is_watching) close(notifications), notifications = -1;
    if (own[TEMPLATE].revents) hear_template();
    if (own[CONTROL].revents && control_socket >= 0) take_command();
    if (own[CHILDREN].revents) {
        struct signalfd_siginfo ignored;
        while (read(child_signals, &ignored, sizeof ignored) > 0) {}
        reap_children();
    }
}

int main(int count, char **arguments) {
    if (count == 3 && !strcmp(arguments[0], WATCHER_NAME)) start_watching(arguments[1], arguments[2]);
    else if (getpid() != 1) run_as_shim(arguments);
    open_channels();
    if (!is_watching) {
        if (count > 1 && !strcmp(arguments[1], "--nesting")) prepare_nesting();
        open_dns();
        drop_privileges();
    }
    sigset_t children;
    sigemptyset(&children);
    sigaddset(&children, SIGCHLD);
    sigprocmask(SIG_BLOCK, &children, NULL);
    signal(SIGPIPE, SIG_IGN);
    child_signals = signalfd(-1, &children, SFD_CLOEXEC | SFD_NONBLOCK);
    if (child_signals < 0) die("watching for the agent's exit");
    tell(NULL, 0, "ready");

    for (;;) {
        struct sources sources;
        int64_t wake = next_survey < next_usage_check ? next_survey : next_usage_check;
        /* A runner that wrote to us after we had gone would lose the reports that it has yet to read. */
        bool is_alone = is_passing && notifications < 0 && control_socket < 0;
        /* A killed agent's calls can end before its exit is reported, which restores the terminal. */
        bool is_last_turn = is_alone && !agent_pid && !owes_callers();
        wait_for(&sources, is_last_turn ? 0 : agent_pid ? wake - real_now() : is_alone ? SECOND : 3600 * SECOND);
        serve(&sources);
        if (is_last_turn) return 0;
        if (!agent_pid) continue;
        if (real_now() >= next_usage_check) {
            enforce_limits();
            next_usage_check = real_now() + USAGE_INTERVAL / (tend_stalled_connects() ? 10 : 1);
        }
        if (real_now() >= next_survey) report_if_idle();
    }
}
