/* Forks an agent from a template, so that it differs as little as can be from one started afresh. */
#include <sched.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "preload.h"

/* As fork(), but the child's parent is the init, and the interpreter's own fork handlers do not run. */
EXPORT pid_t replay_fork(void) {
    volatile pid_t agent = -1;
    prctl(PR_SET_DUMPABLE, 0); /* keeps one agent out of the memory that the next will get */
    /* The process between the two shares our memory, since copying its map takes milliseconds. */
    pid_t middle = vfork();
    if (!middle) {
        pid_t child = REAL(fork)();
        agent = child;
        if (child) _exit(0);
    } else if (middle > 0) waitpid(middle, NULL, 0);
    if (agent) return agent;
    while (getppid() != 1) sched_yield();
    prctl(PR_SET_DUMPABLE, 1);
    forget_page();
    take_identity();
    forget_readings();
    resume_draws();
    return 0;
}
