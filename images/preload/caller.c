/* Tells the init which asyncio task is connecting, and hides that the init replaces the socket.
 *
 * Equal concurrent requests are told apart by who made them. The order of their connections is not
 * enough: aiohttp wakes the tasks that wait for one DNS lookup in the order of their addresses. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "python.h"

/* The N of "Task-N", which counts tasks in the order in which they were made; or 0. */
static uint32_t current_task(void) {
    if (!PyUnicode_AsUTF8AndSize || !Py_IsInitialized() || !PyGILState_GetThisThreadState()) return 0;
    uint32_t number = 0;
    int state = PyGILState_Ensure();
    void *modules = PyErr_Occurred() ? NULL : PySys_GetObject("modules");
    void *asyncio = modules ? PyDict_GetItemString(modules, "asyncio") : NULL;
    if (asyncio) {
        void *task = PyObject_CallMethod(asyncio, "current_task", NULL);
        void *name = task ? PyObject_CallMethod(task, "get_name", NULL) : NULL;
        const char *text = name ? PyUnicode_AsUTF8AndSize(name, NULL) : NULL;
        if (text && !strncmp(text, "Task-", 5)) number = atoi(text + 5);
        if (text) publish_tasks();
        PyErr_Clear();
        Py_DecRef(name), Py_DecRef(task);
    }
    PyGILState_Release(state);
    return number;
}

/* What a program can tell from its socket's behaviour. The init cannot read these in a container. */
static const int KEPT_OPTIONS[] = {SO_RCVTIMEO, SO_SNDTIMEO, SO_KEEPALIVE, SO_LINGER, SO_RCVLOWAT};
#define OPTION_COUNT (sizeof KEPT_OPTIONS / sizeof *KEPT_OPTIONS)
#define PEER_SLOTS 1024

static struct peer {
    uint64_t cookie;
    uint32_t connection;
    socklen_t size;
    struct sockaddr_un address;
} peers[PEER_SLOTS];

/* The kernel's number for a socket, or 0. */
static uint64_t cookie_of(int descriptor) {
    uint64_t cookie = 0;
    getsockopt(descriptor, SOL_SOCKET, SO_COOKIE, &cookie, &(socklen_t){sizeof cookie});
    return cookie;
}

uint32_t connection_at(int descriptor) {
    const struct peer *peer = &peers[(unsigned)descriptor % PEER_SLOTS];
    return peer->cookie && peer->cookie == cookie_of(descriptor) ? peer->connection : 0;
}

EXPORT int connect(int descriptor, __CONST_SOCKADDR_ARG address, socklen_t size) {
    struct { char value[16]; socklen_t size; } options[OPTION_COUNT];
    int saved = errno;
    /* An event loop's sockets never block, and other callers need not wait for the interpreter. */
    bool may_be_a_task = raw_syscall(SYS_fcntl, descriptor, F_GETFL, 0, 0, 0, 0) & O_NONBLOCK;
    if (*task_slot() != IN_LOOKUP) *task_slot() = may_be_a_task ? current_task() : 0;
    for (size_t index = 0; index < OPTION_COUNT; index++) {
        options[index].size = sizeof options[index].value;
        getsockopt(descriptor, SOL_SOCKET, KEPT_OPTIONS[index], options[index].value, &options[index].size);
    }
    uint64_t before = cookie_of(descriptor);
    uint32_t *connection = &shared()->threads[raw_syscall(SYS_gettid, 0, 0, 0, 0, 0, 0) % THREAD_SLOTS].connection;
    *connection = 0;
    /* In a PID namespace of the agent's own, the runner knows the thread by another id. */
    static pid_t known_to_init;
    if (*task_slot() != IN_LOOKUP && !(known_to_init == getpid() && log_connect())) report_source(CONNECTS, 0);
    errno = saved;
    int result = REAL(connect)(descriptor, address, size);
    saved = errno;
    uint64_t after = cookie_of(descriptor);
    if (after != before && size <= sizeof peers->address) {
        struct peer *peer = &peers[descriptor % PEER_SLOTS];
        note_connection(descriptor);
        if (*connection) known_to_init = getpid();
        peer->connection = *connection, peer->cookie = after, peer->size = size;
        memcpy(&peer->address, address.__sockaddr__, size);
        for (size_t index = 0; index < OPTION_COUNT; index++)
            setsockopt(descriptor, SOL_SOCKET, KEPT_OPTIONS[index], options[index].value, options[index].size);
    }
    if (!result && *task_slot() != IN_LOOKUP) note_if_datagrams(descriptor);
    if (result && saved != EINPROGRESS && *task_slot() != IN_LOOKUP) offer_stop(SENDS, -1);
    errno = saved;
    return result;
}

EXPORT int getpeername(int descriptor, __SOCKADDR_ARG address, socklen_t *size) {
    socklen_t room = size ? *size : 0;
    int result = REAL(getpeername)(descriptor, address, size);
    const struct peer *peer = &peers[(unsigned)descriptor % PEER_SLOTS];
    if (result || !peer->cookie || peer->cookie != cookie_of(descriptor)) return result;
    memcpy(address.__sockaddr__, &peer->address, room < peer->size ? room : peer->size);
    *size = peer->size;
    return 0;
}
