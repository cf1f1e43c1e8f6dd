/* Has what is sent on a connected UDP socket go by sendmmsg(), which the init sees. */
#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>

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

ssize_t send_message(int descriptor, const struct msghdr *message, int flags) {
    struct mmsghdr batch = {.msg_hdr = *message};
    return raw_syscall(SYS_sendmmsg, descriptor, (long)&batch, 1, flags, 0, 0) < 0 ? -1 : (ssize_t)batch.msg_len;
}

static ssize_t send_pieces(int descriptor, const struct iovec *pieces, int count, int flags) {
    return send_message(descriptor, &(struct msghdr){.msg_iov = (struct iovec *)pieces, .msg_iovlen = count}, flags);
}

ssize_t send_datagram(int descriptor, const void *data, size_t size, int flags) {
    return send_pieces(descriptor, &(struct iovec){(void *)data, size}, 1, flags);
}

static __typeof__(&writev) real_writev(void) { return REAL(writev); }

/* Looking it up takes a lock, and its first caller may be a signal handler or a child of fork(). */
void prepare_datagrams(void) { real_writev(); }

EXPORT ssize_t writev(int descriptor, const struct iovec *pieces, int count) {
    return takes_datagrams(descriptor) ? send_pieces(descriptor, pieces, count, 0) : real_writev()(descriptor, pieces, count);
}
