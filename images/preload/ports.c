/* Notes the ports that the kernel chose, as a program learns of them, and shows the init each
 * connection that a program has accepted. */
#include <netinet/in.h>
#include <string.h>
#include <sys/socket.h>

#include "network.h"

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

/* A caller's requests, and the links that led it to the agent, name the port that the recording got. */
EXPORT int bind(int descriptor, __CONST_SOCKADDR_ARG asked, socklen_t size) {
    union { struct sockaddr any; struct sockaddr_in v4; struct sockaddr_in6 v6; } address = {0};
    int type = 0, saved = errno;
    if (asked.__sockaddr__ && is_in_a_run()) {
        memcpy(&address, asked.__sockaddr__, size < sizeof address ? size : sizeof address);
        getsockopt(descriptor, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){sizeof type});
        errno = saved;
    }
    bool is_ipv4 = address.any.sa_family == AF_INET;
    if (type != SOCK_STREAM || (!is_ipv4 && address.any.sa_family != AF_INET6) || address.v4.sin_port)
        return REAL(bind)(descriptor, asked, size);
    enum address_kind kind = is_ipv4 ? (address.v4.sin_addr.s_addr ? ONE_IPV4_ADDRESS : ANY_ADDRESS)
                             : IN6_IS_ADDR_UNSPECIFIED(&address.v6.sin6_addr) ? ANY_ADDRESS : ONE_IPV6_ADDRESS;
    long port = ask_init(ASK_FOR_PORT, NULL, kind);
    address.v4.sin_port = htons(port);
    if (port > 0 && !raw_syscall(SYS_bind, descriptor, (long)&address, sizeof address, 0, 0, 0)) return 0;
    errno = saved;
    int result = REAL(bind)(descriptor, asked, size);
    if (!result && !raw_syscall(SYS_getsockname, descriptor, (long)&address, (long)&(socklen_t){sizeof address}, 0, 0, 0))
        ask_init(REPORT_PORT, NULL, kind << 16 | ntohs(address.v4.sin_port));
    return result;
}

/* The init cannot take a copy by itself in a container. */
static void hand_over(int descriptor) {
    union { struct cmsghdr header; char bytes[CMSG_SPACE(sizeof(int))]; } space = {
        .header = {.cmsg_len = CMSG_LEN(sizeof(int)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS}};
    struct msghdr message = {.msg_iov = &(struct iovec){"", 1}, .msg_iovlen = 1, .msg_control = &space,
                             .msg_controllen = sizeof space};
    long channel = ask_init(ASK_FOR_HANDOVER, NULL, 0);
    if (channel < 0) return;
    memcpy(CMSG_DATA(&space.header), &descriptor, sizeof descriptor);
    raw_syscall(SYS_sendmsg, channel, (long)&message, MSG_NOSIGNAL, 0, 0, 0);
    raw_syscall(SYS_close, channel, 0, 0, 0, 0, 0);
}

static socklen_t begin_accept(const socklen_t *size) {
    *task_slot() = IN_ACCEPT;
    return size ? *size : 0;
}

static int end_accept(int result, struct sockaddr *address, socklen_t *size, socklen_t room) {
    int saved = errno;
    *task_slot() = 0;
    if (result < 0 || !is_in_a_run()) return result;
    hand_over(result);
    if (ask_init(REPORT_ACCEPTED, NULL, result) == 1 && address && size)
        *size = room, raw_syscall(SYS_getpeername, result, (long)address, (long)size, 0, 0, 0);
    errno = saved;
    return noted(result, address, room);
}

EXPORT int accept(int descriptor, __SOCKADDR_ARG address, socklen_t *size) {
    socklen_t room = begin_accept(size);
    return end_accept(REAL(accept)(descriptor, address, size), address.__sockaddr__, size, room);
}

EXPORT int accept4(int descriptor, __SOCKADDR_ARG address, socklen_t *size, int flags) {
    socklen_t room = begin_accept(size);
    return end_accept(REAL(accept4)(descriptor, address, size, flags), address.__sockaddr__, size, room);
}
