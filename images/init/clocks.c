/* The init's part in the agent's clocks and entropy. */
#include <elf.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <time.h>

#include "clocks.h"
#include "observations.h"

#define SET_THREAD_POINTER 0x1002 /* ARCH_SET_FS */
#define LOG_FORMAT 1
/* Each costs a round trip to the init, which a real run must not pay in a tight loop. */
#define MOST_DIVERTED_READINGS 2000

/* What a trace stores: this, then the programs, then the chunks. */
struct log_head {
    uint32_t format, program_count, chunk_count, unused;
};

static char *recorded;
static size_t recorded_size;
static bool has_other_code;

static int64_t run_time(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * SECOND + now.tv_nsec + page->skipped + page->wall_offset;
}

static size_t size_of(struct log_head head) {
    return sizeof head + head.program_count * sizeof(struct program) + head.chunk_count * sizeof(struct chunk);
}

/* A log that is damaged, or of another format, is left out: every clock is then the run's. */
static void load_log(void) {
    struct log_head head;
    struct run_log *log = &page->recorded;
    if (recorded_size < sizeof head) return;
    memcpy(&head, recorded, sizeof head);
    if (head.format != LOG_FORMAT || head.program_count > MOST_PROGRAMS || head.chunk_count > MOST_CHUNKS ||
        size_of(head) != recorded_size)
        return;
    size_t programs_size = head.program_count * sizeof(struct program);
    memcpy(log->programs, recorded + sizeof head, programs_size);
    memcpy(log->chunks, recorded + sizeof head + programs_size, head.chunk_count * sizeof(struct chunk));
    log->program_count = head.program_count, log->chunk_count = head.chunk_count;
    for (uint32_t index = 0; index < head.chunk_count; index++) {
        uint32_t *slot = slot_of_series(page, log->chunks[index].series);
        if (!*slot) *slot = index + 1;
    }
}

static void report_log(void) {
    const struct run_log *log = &page->own;
    struct log_head head = {LOG_FORMAT, at_most(log->program_count, MOST_PROGRAMS),
                            at_most(log->chunk_count, MOST_CHUNKS), 0};
    char *data = malloc(size_of(head));
    if (!data) return;
    char *next = mempcpy(data, &head, sizeof head);
    next = mempcpy(next, log->programs, head.program_count * sizeof(struct program));
    memcpy(next, log->chunks, head.chunk_count * sizeof(struct chunk));
    tell(data, size_of(head), "readings");
    free(data);
}

static void report_observations(void) {
    static struct observations copy;
    const struct observations *seen = &page->observations;
    struct observations_head head = seen->head;
    char *next = mempcpy(&copy, &head, sizeof head);
    next = mempcpy(next, seen->waits, at_most(head.wait_count, MOST_OBSERVED) * sizeof *seen->waits);
    next = mempcpy(next, seen->readings, at_most(head.reading_count, MOST_OBSERVED) * sizeof *seen->readings);
    next = mempcpy(next, seen->draws, at_most(head.draw_count, MOST_OBSERVED) * sizeof *seen->draws);
    tell(&copy, next - (char *)&copy, "observations");
}

static void treat_as_static(struct caller *caller) {
    caller->is_static = true;
    if (is_logged(page, identity_of(caller)) || page->clock_pinned) divert_wall_clock(caller->id);
    if (pins_all_entropy()) hide_fast_entropy(caller->id), pin_start_bytes(caller);
}

/* A program sets up its first thread before it reads a clock. */
static void examine(pid_t thread) {
    char program[PATH_MAX];
    struct caller *caller = caller_of(thread);
    if (caller->is_examined || caller->id != thread) return;
    caller->is_examined = true;
    if (auxiliary_value(thread, AT_BASE)) return;
    /* The dynamic loader, run by its own name, loads the preload library. */
    if (read_link(program, sizeof program, "/proc/%d/exe", thread) > 0 && strncmp(base_name(program), "ld-", 3))
        treat_as_static(caller);
}

/* One series for the whole process, since Go and Rust move their tasks from thread to thread. */
static struct timespec read_wall_clock(pid_t thread, clockid_t clock) {
    struct caller *caller = caller_of(thread);
    struct identity identity = identity_of(caller);
    struct reader reader = {identity, first_lineage(identity), WALL, &caller->cursor, &caller->view, 0};
    int64_t time = take_reading(page, reader, run_time(clock));
    observe_reading(&page->observations, time);
    bool is_wanted = is_logged(page, identity) && ++caller->readings < MOST_DIVERTED_READINGS;
    if (!page->clock_pinned && !is_wanted && !caller->is_left_alone)
        stop_diverting(caller->id), caller->is_left_alone = true;
    return (struct timespec){time / SECOND, time % SECOND};
}

static bool answer_with(const struct seccomp_notif *call, uint64_t address, const void *data, size_t size,
                        int64_t value) {
    if (address && !write_memory(call->pid, address, data, size)) return false;
    answer_value(call->id, value);
    return true;
}

static bool answer_time(const struct seccomp_notif *call) {
    const __u64 *arguments = call->data.args;
    if (call->data.nr == SYS_clock_gettime) {
        clockid_t clock = arguments[0];
        if (!arguments[1] || (clock != CLOCK_REALTIME && clock != CLOCK_REALTIME_COARSE)) return false;
        struct timespec now = read_wall_clock(call->pid, clock);
        return answer_with(call, arguments[1], &now, sizeof now, 0);
    }
    struct timespec now = read_wall_clock(call->pid, CLOCK_REALTIME);
    if (call->data.nr != SYS_gettimeofday)
        return answer_with(call, arguments[0], &now.tv_sec, sizeof now.tv_sec, now.tv_sec);
    if (arguments[1]) write_memory(call->pid, arguments[1], &(struct timezone){0}, sizeof(struct timezone));
    return answer_with(call, arguments[0], &(struct timeval){now.tv_sec, now.tv_nsec / 1000},
                       sizeof(struct timeval), 0);
}

static void note_connect(const struct seccomp_notif *call) {
    sa_family_t family = AF_UNSPEC;
    read_memory(call->pid, call->data.args[1], &family, sizeof family);
    if (family == AF_INET || family == AF_INET6) pace_process(call->pid);
}

/* The other parts watch open(), connect(), execve() and exit_group(). */
static void add_rules(void) {
    watch_call(SYS_getrandom);
#if defined(__x86_64__)
    watch_call_if(SYS_arch_prctl, 0, EQUALS, SET_THREAD_POINTER);
    watch_call_if(SYS_clock_gettime, 2, EQUALS, DIVERTED_READING);
    watch_call(SYS_gettimeofday), watch_call(SYS_time);
#endif
}

static bool on_call(const struct seccomp_notif *call) {
    const __u64 *arguments = call->data.args;
    if (is_passing) {
        if (call->data.nr == SYS_clock_gettime) stop_diverting(call->pid);
        return false;
    }
    switch (call->data.nr) {
    case SYS_getrandom:
        if (arguments[1] || (int)arguments[2] != BYPASSES_LIBC) return pins_all_entropy() && answer_draw(call);
        caller_of(call->pid)->bypasses_libc = true;
        treat_as_static(caller_of(call->pid));
        return false;
    case SYS_openat: return pins_all_entropy() && answer_device(call, arguments[1], arguments[2]);
    case SYS_connect: note_connect(call); return false;
    case SYS_execve: case SYS_execveat: case SYS_exit_group: forget_caller(call->pid); return false;
    case SYS_clock_gettime: case SYS_gettimeofday: return answer_time(call);
#if defined(__x86_64__)
    case SYS_time: return answer_time(call);
    case SYS_open: return pins_all_entropy() && answer_device(call, arguments[0], arguments[1]);
    case SYS_arch_prctl: examine(call->pid); return false;
#endif
    default: return false;
    }
}

static bool obey(const struct command *command) {
    if (!IS("readings")) return false;
    has_other_code = command->first;
    free(recorded);
    recorded = malloc(command->size);
    recorded_size = recorded ? command->size : 0;
    if (recorded) memcpy(recorded, command->data, recorded_size);
    return true;
}

static void begin_run(void) {
    forget_callers();
    page->entropy_scheme = entropy_scheme, page->has_other_code = has_other_code;
    page->wall_mark.recorded.time = page->wall_mark.live.time = run_time(CLOCK_REALTIME);
    page->observations.head.start = page->wall_mark.live.time / MILLISECOND;
    if (page->clock_pinned) load_log();
    free(recorded), recorded = NULL, recorded_size = 0;
}

static void end_run(void) {
    report_log(), report_observations();
    if (!is_watching) close_devices(); /* a recording's detached children may still read theirs */
}

static int add_sources(struct pollfd *sources) {
    sources[0] = (struct pollfd){hungry_devices, POLLIN, 0};
    return 1;
}

static void on_sources(const struct pollfd *sources) {
    if (sources[0].revents) feed_devices();
}

const struct part clock_part = {add_rules, on_call, obey, begin_run, end_run, add_sources, on_sources};
