/* A template is an interpreter that has loaded an agent's libraries and outlives its run. Later
 * agents are forked from it, and share its seccomp filter. Its side is sandbox/sitecustomize. */
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "init.h"

#define FORK_TIMEOUT_MS 20000
#define MAX_REPORT 65536

pid_t template_pid;
int template_socket = -1;

void drop_template(void) {
    if (template_pid) kill(template_pid, SIGKILL);
    if (template_socket >= 0) close(template_socket);
    if (notifications >= 0 && !agent_pid) close(notifications), notifications = -1;
    template_pid = 0, template_socket = -1;
}

/* Returns the new agent, which is our own child by then; or 0. */
pid_t fork_from_template(const char *words, const char *data, size_t size, const int streams[3]) {
    char reply[32] = "";
    int request = template_pid ? memfd_create("request", MFD_CLOEXEC) : -1;
    if (request >= 0 && write(request, data, size) == (ssize_t)size) {
        send_descriptors(template_socket, (int[]){streams[0], streams[1], streams[2], request}, 4,
                         words, strlen(words));
        /* The template's own calls wait for us meanwhile. */
        struct pollfd waiting[] = {{template_socket, POLLIN, 0}, {notifications, POLLIN, 0}};
        while (poll(waiting, 2, FORK_TIMEOUT_MS) > 0 && !waiting[0].revents && waiting[1].revents & POLLIN)
            handle_notification();
        if (waiting[0].revents)
            recv(template_socket, reply, sizeof reply - 1, 0);
    }
    close(request);
    pid_t agent = atoi(reply);
    if (agent > 1) return agent;
    drop_template();
    return 0;
}

/* The running agent says that it is the template from now on, with a report for the runner. */
void hear_template(void) {
    static char report[MAX_REPORT];
    ssize_t size = recv(template_socket, report, sizeof report, MSG_DONTWAIT);
    if (size < 0 && errno == EAGAIN) return;
    if (size <= 0 || !agent_pid) {
        drop_template();
        return;
    }
    template_pid = agent_pid;
    finish_run(0, report, size);
}
