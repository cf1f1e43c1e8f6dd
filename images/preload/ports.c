/* Notes the ports that the kernel chose, as a program learns of them. */
#include <netinet/in.h>
#include <sys/socket.h>

#include "preload.h"

static int noted(int result, const struct sockaddr *address, socklen_t room) {
    if (result >= 0 && address && room >= sizeof(struct sockaddr_in) && is_in_a_run() &&
        (address->sa_family == AF_INET || address->sa_family == AF_INET6))
        observe_port(&shared()->observations, ntohs(((const struct sockaddr_in *)address)->sin_port));
    return result;
}

EXPORT int getsockname(int descriptor, __SOCKADDR_ARG address, socklen_t *size) {
    socklen_t room = size ? *size : 0;
    return noted(REAL(getsockname)(descriptor, address, size), address.__sockaddr__, room);
}

EXPORT int accept(int descriptor, __SOCKADDR_ARG address, socklen_t *size) {
    socklen_t room = size ? *size : 0;
    return noted(REAL(accept)(descriptor, address, size), address.__sockaddr__, room);
}

EXPORT int accept4(int descriptor, __SOCKADDR_ARG address, socklen_t *size, int flags) {
    socklen_t room = size ? *size : 0;
    return noted(REAL(accept4)(descriptor, address, size, flags), address.__sockaddr__, room);
}
