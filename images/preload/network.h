/* Makes the requests of network_requests.h. */
#pragma once
#include <sys/syscall.h>

#include "network_requests.h"
#include "preload.h"

/* Returns -1 if no init answers, and leaves errno as it was. */
static inline long ask_init(enum network_request kind, const void *data, size_t size) {
    int saved = errno;
    long result;
    do result = raw_syscall(SYS_sendto, REQUEST_DESCRIPTOR, (long)data, size, kind, 0, 1);
    while (result < 0 && errno == EINTR);
    errno = saved;
    return result;
}

static inline uint32_t *task_slot(void) {
    return &shared()->tasks[raw_syscall(SYS_gettid, 0, 0, 0, 0, 0, 0) % THREAD_SLOTS];
}
