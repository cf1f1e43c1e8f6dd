/* Has what is sent on a connected UDP socket go by sendmmsg(), which the init sees. */
#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include "preload.h"

#define DESCRIPTOR_SLOTS 4096

static bool was_connected[DESCRIPTOR_SLOTS];

static bool is_udp(int descriptor) {
    int saved = errno, protocol = 0;
    getsockopt(descriptor, SOL_SOCKET, SO_PROTOCOL, &protocol, &(socklen_t){sizeof protocol});
    errno = saved;
    return protocol == IPPROTO_UDP;
}

void note_if_datagrams(int descriptor) {
    if (descriptor < DESCRIPTOR_SLOTS) was_connected[descriptor] = is_udp(descriptor);
}

bool takes_datagrams(int descriptor) {
    /* The number may have gone to a file since. */
    return (unsigned)descriptor < DESCRIPTOR_SLOTS && was_connected[descriptor] &&
           (was_connected[descriptor] = is_udp(descriptor));
}

ssize_t send_datagram(int descriptor, const void *data, size_t size, int flags) {
    struct mmsghdr message = {.msg_hdr = {.msg_iov = &(struct iovec){(void *)data, size}, .msg_iovlen = 1}};
    return raw_syscall(SYS_sendmmsg, descriptor, (long)&message, 1, flags, 0, 0) < 0 ? -1 : (ssize_t)message.msg_len;
}
