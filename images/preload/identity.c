/* Who this process and thread are, in terms that are the same in a recording and its replays. */
#include <pthread.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "python.h"

struct identity own_identity;
bool is_named;
__thread struct descent descent;

static uint32_t own_name, own_arguments;

static struct known_process *own_process(void) { return &shared()->processes[getpid() % THREAD_SLOTS]; }

static void publish_process(uint64_t origin) {
    *own_process() = (struct known_process){getpid(), own_identity.place, origin >> 32};
}

void take_identity(void) {
    struct known_process *process = own_process();
    uint32_t origin = process->pid == (uint32_t)getpid() ? process->origin : 0;
    own_identity = identify(shared(), own_name, own_arguments, origin);
    pace_if_agent(shared(), &own_identity);
    descent = (struct descent){.lineage = first_lineage(own_identity), .is_main = true};
    publish_process(descent.lineage);
}

/* A process is named by its program and script. Other arguments may hold secrets or random names. */
void name_process(int count, char **arguments) {
    if (!is_in_a_run()) return;
    int saved = errno;
    uint32_t name = count > 0 ? hash_word(FIRST_HASH, base_name(arguments[0])) : 0;
    if (count > 2 && !strcmp(arguments[1], "-m")) name = hash_word(name, base_name(arguments[2]));
    else if (count > 1 && arguments[1][0] != '/' && !access(arguments[1], F_OK))
        name = hash_word(name, base_name(arguments[1]));
    own_name = name;
    for (int index = 1; index < count; index++) own_arguments = hash_word(own_arguments + 1, arguments[index]);
    take_identity();
    if (count > 0 && compares_file_times(base_name(arguments[0]))) own_identity.has_readings = false;
    if (count > 0 && is_a_browser(base_name(arguments[0])))
        mark_paced(shared(), own_identity.place), own_identity.has_readings = false;
    is_named = true;
    adopt_key(program_key());
    pin_runtimes();
    errno = saved;
}

static uint64_t next_lineage(enum purpose kind, uint64_t *count) {
    return descent.lineage ? descend(descent.lineage, kind, (*count)++) : 0;
}

EXPORT pid_t fork(void) {
    if (!is_in_a_run()) return REAL(fork)();
    struct key key = next_key(FORK);
    uint64_t lineage = next_lineage(FORK, &descent.forks);
    pid_t child = REAL(fork)();
    if (child) return child;
    forget_other_readers();
    adopt_key(key);
    descent = (struct descent){.lineage = lineage, .is_main = true};
    forget_readings();
    publish_process(lineage);
    return 0;
}

/* A child of vfork() has its parent's memory, and so still knows which thread made it. */
static void publish_origin(void) {
    if (is_in_a_run() && own_process()->pid != (uint32_t)getpid())
        publish_process(next_lineage(PROGRAM, &descent.spawns));
    /* Python tries each folder on its PATH in turn. */
    static __thread pid_t reported;
    if (reported != getpid()) reported = getpid(), report_source(EXECUTES_PROGRAM, 0);
}

EXPORT int execve(const char *path, char *const arguments[], char *const variables[]) {
    publish_origin();
    return REAL(execve)(path, arguments, variables);
}

EXPORT int execv(const char *path, char *const arguments[]) {
    publish_origin();
    return REAL(execv)(path, arguments);
}

struct thread_start {
    void *(*run)(void *), *argument;
    struct key key;
    uint64_t lineage;
    uint32_t number;
    struct releases releases;
};

static uint32_t threads_made;

static void *start_thread(void *allocated) {
    struct thread_start start = *(struct thread_start *)allocated;
    adopt_key(start.key);
    descent.lineage = start.lineage;
    shared()->thread_numbers[raw_syscall(SYS_gettid, 0, 0, 0, 0, 0, 0) % THREAD_SLOTS] = start.number;
    begin_thread(start.releases);
    free(allocated);
    return start.run(start.argument);
}

/* The init does not wait for such a thread to rest before it moves the clock. */
static void *start_debuggers_thread(void *allocated) {
    struct thread_start start = *(struct thread_start *)allocated;
    int64_t *deadline = &shared()->deadlines[raw_syscall(SYS_gettid, 0, 0, 0, 0, 0, 0) % THREAD_SLOTS];
    aside = DEBUGGERS_OWN, *deadline = DEBUGGERS_THREAD;
    free(allocated);
    void *result = start.run(start.argument);
    return *deadline = 0, result;
}

EXPORT int pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *),
                          void *argument) {
    struct thread_start *start = is_in_a_run() ? malloc(sizeof *start) : NULL;
    if (!start) return REAL(pthread_create)(thread, attributes, run, argument);
    if (aside) *start = (struct thread_start){.run = run, .argument = argument};
    else
        *start = (struct thread_start){run, argument, next_key(THREAD), next_lineage(THREAD, &descent.threads),
                                       __atomic_add_fetch(&threads_made, 1, __ATOMIC_SEQ_CST), release_by_this_thread()};
    int error = REAL(pthread_create)(thread, attributes, aside ? start_debuggers_thread : start_thread, start);
    if (error) free(start);
    return error;
}
