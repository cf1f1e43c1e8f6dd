/* Finds the HTTP, PostgreSQL and Redis among a watched agent's connections to the Unix sockets of other processes.
 *
 * Only the first bytes tell, and by then a socket can no longer be replaced. So the agent is given
 * one end of a pair, and all else is copied to the server with its descriptors. The
 * threads that copy use nothing else of the init's. */
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "files.h"
#include "network.h"

#define MOST_DESCRIPTORS 253
#define COPY_SIZE 65536
#define TIME_TO_FINISH (2 * SECOND)

/* Services that speak no HTTP, and of which many ask the kernel who their client is. */
static const char *const LEFT_ALONE[] = {
    "/nscd/", "/systemd/", "/dbus", "/.X11-unix/", "/.ICE-unix/", "/wayland-", "/pulse/", "/pipewire-",
    "/ssh-", "/keyring/", "/S.gpg-agent", "/S.dirmngr", "/S.keyboxd", "/sss/pipes/", "/avahi-daemon/",
    "/winbindd/", "/nslcd/", "/tmux-", "/at-spi/", "unix:/dev/log", NULL};

struct held {
    int agent, server, listener;
    pid_t process;
    struct destination to;
    struct held *next;
};

struct copier {
    int from, to;
};

int unsorted_sockets = -1;
static struct held *unsorted;
static int copier_count;

/* Returns false at the end of the stream, or once nobody takes it. */
static bool copy_some(const struct copier *copier, char *buffer) {
    union { struct cmsghdr header; char bytes[CMSG_SPACE(MOST_DESCRIPTORS * sizeof(int))]; } space;
    struct iovec part = {buffer, COPY_SIZE};
    struct msghdr message = {.msg_iov = &part, .msg_iovlen = 1, .msg_control = &space, .msg_controllen = sizeof space};
    ssize_t size = recvmsg(copier->from, &message, MSG_CMSG_CLOEXEC), sent = 0;
    if (size <= 0) return size < 0 && errno == EINTR;
    size_t count = message.msg_controllen ? (space.header.cmsg_len - CMSG_LEN(0)) / sizeof(int) : 0;
    for (part.iov_len = size; part.iov_len; part.iov_base = (char *)part.iov_base + sent, part.iov_len -= sent) {
        if ((sent = sendmsg(copier->to, &message, MSG_NOSIGNAL)) > 0) message.msg_controllen = 0;
        else if (errno == EINTR) sent = 0;
        else break;
    }
    for (int descriptor; count--; close(descriptor))
        memcpy(&descriptor, CMSG_DATA(&space.header) + count * sizeof(int), sizeof(int));
    return !part.iov_len;
}

static void *copy_all(void *argument) {
    struct copier *copier = argument;
    char buffer[COPY_SIZE];
    while (copy_some(copier, buffer)) {}
    shutdown(copier->from, SHUT_RD), shutdown(copier->to, SHUT_WR);
    /* The writer may only have ended its side, and still be reading. */
    while (poll(&(struct pollfd){copier->from, 0, 0}, 1, -1) < 0 && errno == EINTR) {}
    shutdown(copier->to, SHUT_RDWR);
    close(copier->from), close(copier->to), free(copier);
    __atomic_sub_fetch(&copier_count, 1, __ATOMIC_SEQ_CST);
    return NULL;
}

static void start_copier(int from, int to) {
    struct copier *copier = malloc(sizeof *copier);
    pthread_t thread;
    if (!copier) die("carrying a Unix socket");
    *copier = (struct copier){fcntl(from, F_DUPFD_CLOEXEC, 0), fcntl(to, F_DUPFD_CLOEXEC, 0)};
    fcntl(from, F_SETFL, 0);
    __atomic_add_fetch(&copier_count, 1, __ATOMIC_SEQ_CST);
    if ((errno = pthread_create(&thread, NULL, copy_all, copier))) die("carrying a Unix socket");
    pthread_detach(thread);
}

/* What the agent wrote last must still reach its server. */
static void finish_copying(void) {
    for (int64_t end = real_now() + TIME_TO_FINISH; __atomic_load_n(&copier_count, __ATOMIC_SEQ_CST) && real_now() < end;)
        usleep(1000);
}

static bool is_our_user(int end) {
    struct ucred peer;
    return !getsockopt(end, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) && peer.uid == geteuid();
}

void settle_local_socket(void *argument, const char *label) {
    struct held *held = argument;
    int client = label ? accept4(held->listener, NULL, NULL, SOCK_CLOEXEC) : -1;
    if (client >= 0 && is_our_user(client)) {
        send_descriptor(proxy_socket, held->agent, label, strlen(label));
        close(held->agent), held->agent = client;
    } else {
        if (client >= 0) close(client);
        report_passed(held->process, "unix", &held->to);
    }
    fcntl(held->server, F_SETFL, 0);
    start_copier(held->agent, held->server), start_copier(held->server, held->agent);
    close(held->agent), close(held->server), close(held->listener), free(held);
}

/* The forwarder takes over our connection to the server through a listener of ours. */
static bool offer(struct held *held) {
    union address address = {.any.sa_family = AF_UNIX};
    held->listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (bind(held->listener, &address.any, sizeof(sa_family_t)) || listen(held->listener, 1) ||
        getsockname(held->listener, &address.any, &(socklen_t){sizeof address.local}))
        return false;
    address.local.sun_path[0] = '@';
    return offer_local_socket(held->process, &held->to, address.local.sun_path, held);
}

static bool begins_request(const char *text) {
    size_t method = strspn(text, "ABCDEFGHIJKLMNOPQRSTUVWXYZ");
    const char *version = strstr(text, " HTTP/");
    return method >= 3 && text[method] == ' ' && version && version < text + strcspn(text, "\n");
}

/* As replay_mocks.protocols knows them. */
static bool begins_database(const char *text) {
    bool is_postgres = !text[0] && !text[1] && (!memcmp(text + 4, "\0\3\0", 3) || !memcmp(text + 4, "\4\xd2\x16", 3));
    size_t digits = strspn(text + 1, "0123456789");
    return is_postgres || (text[0] == '*' && digits && !strncmp(text + 1 + digits, "\r\n$", 3));
}

static void sort(struct held *held, bool may_record) {
    char text[8192] = "";
    struct msghdr message = {.msg_iov = &(struct iovec){text, sizeof text - 1}, .msg_iovlen = 1};
    for (struct held **link = &unsorted; *link; link = &(*link)->next)
        if (*link == held) {
            *link = held->next;
            break;
        }
    epoll_ctl(unsorted_sockets, EPOLL_CTL_DEL, held->agent, NULL);
    epoll_ctl(unsorted_sockets, EPOLL_CTL_DEL, held->server, NULL);
    if (!recvmsg(held->agent, &message, MSG_PEEK | MSG_DONTWAIT)) { /* the agent left without a word */
        close(held->agent), close(held->server), free(held);
        return;
    }
    bool has_descriptors = message.msg_flags & MSG_CTRUNC;
    bool is_known = begins_request(text) || begins_database(text);
    if (!may_record || has_descriptors || !is_known || !offer(held)) settle_local_socket(held, NULL);
}

void sort_local_sockets(void) {
    for (struct epoll_event event; epoll_wait(unsorted_sockets, &event, 1, 0) == 1;) sort(event.data.ptr, !is_passing);
}

void release_local_sockets(void) {
    while (unsorted) sort(unsorted, false);
}

static bool is_left_alone(pid_t thread, const struct destination *to) {
    const char *name = strrchr(to->host, '/');
    char folder[32];
    struct stat owner;
    for (const char *const *part = LEFT_ALONE; *part; part++)
        if (strstr(to->host, *part)) return true;
    snprintf(folder, sizeof folder, "/proc/%d", thread);
    /* We must not connect where the caller could not, or to another socket of the same name. */
    return has_variable(thread, "SSH_AUTH_SOCK", to->ip) || (name && !strcmp(name, "/bus")) || is_in_lookup(thread) ||
           !shares_our(thread, "mnt") || stat(folder, &owner) || owner.st_uid != geteuid();
}

static int dial_server(const struct seccomp_notif *call, const union address *asked, const char *path) {
    union address address = *asked;
    socklen_t size = call->data.args[2];
    int file = asked->local.sun_path[0] ? open(path, O_PATH | O_CLOEXEC) : -1;
    if (asked->local.sun_path[0])
        snprintf(address.local.sun_path, sizeof address.local.sun_path, "/proc/self/fd/%d", file), size = sizeof address.local;
    int server = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (size > sizeof address.local || connect(server, &address.any, size)) close(server), server = -1;
    if (file >= 0) close(file);
    return server;
}

void watch_local_socket(const struct seccomp_notif *call, const union address *address) {
    struct destination to;
    int pair[2], server;
    if (!describe_local(call->pid, address, &to) || is_left_alone(call->pid, &to) ||
        is_own_local_socket(to.ip) || (server = dial_server(call, address, to.ip)) < 0)
        return let_through(call->id);
    if (unsorted_sockets < 0) unsorted_sockets = epoll_create1(EPOLL_CLOEXEC), atexit(finish_copying);
    struct held *held = malloc(sizeof *held);
    if (!held || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair)) die("carrying a Unix socket");
    *held = (struct held){pair[0], server, -1, process_id(call->pid), to, unsorted};
    unsorted = held;
    epoll_ctl(unsorted_sockets, EPOLL_CTL_ADD, held->agent, &(struct epoll_event){EPOLLIN, {.ptr = held}});
    epoll_ctl(unsorted_sockets, EPOLL_CTL_ADD, held->server, &(struct epoll_event){EPOLLIN, {.ptr = held}});
    tell(to.host, strlen(to.host), "reached");
    swap_socket(call, pair[1]);
}
