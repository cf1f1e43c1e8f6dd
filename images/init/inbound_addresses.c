/* Answers getsockname() and getpeername() for a socket that stands in for a caller's connection. */
#include <errno.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "inbound.h"

#define BUCKETS 1024
#define MOST_RETIRED 4096

static struct shown {
    ino_t inode;
    bool is_over;
    struct addresses addresses;
    struct shown *next;
} *buckets[BUCKETS], *retired[MOST_RETIRED];

static size_t shown_count, retired_count;

struct shown *show_addresses(int socket, const struct addresses *addresses) {
    struct stat status;
    struct shown *shown = malloc(sizeof *shown);
    if (!shown || fstat(socket, &status)) die("noting a caller's address");
    struct shown **bucket = &buckets[status.st_ino % BUCKETS];
    *shown = (struct shown){status.st_ino, false, *addresses, *bucket};
    shown_count++;
    return *bucket = shown;
}

static void remove_shown(struct shown *shown) {
    struct shown **link = &buckets[shown->inode % BUCKETS];
    while (*link != shown) link = &(*link)->next;
    *link = shown->next;
    free(shown), shown_count--;
}

void retire_addresses(struct shown *shown) {
    struct shown **place = &retired[retired_count++ % MOST_RETIRED];
    if (*place) remove_shown(*place);
    *place = shown, shown->is_over = true;
}

bool give_address(const struct seccomp_notif *call, const union address *address, socklen_t size) {
    int room;
    return read_memory(call->pid, call->data.args[2], &room, sizeof room) == sizeof room && room >= 0 &&
           write_memory(call->pid, call->data.args[1], address, (socklen_t)room < size ? (socklen_t)room : size) &&
           write_memory(call->pid, call->data.args[2], &size, sizeof size);
}

bool answer_address(const struct seccomp_notif *call) {
    ino_t inode = shown_count ? inode_of(call->pid, call->data.args[0]) : 0;
    struct shown *shown = buckets[inode % BUCKETS];
    while (shown && shown->inode != inode) shown = shown->next;
    if (!shown) return false;
    bool is_peer = call->data.nr == SYS_getpeername;
    if (is_peer && shown->is_over) return answer_syscall(call->id, ENOTCONN), true;
    const union address *address = is_peer ? &shown->addresses.peer : &shown->addresses.own;
    if (!give_address(call, address, address->any.sa_family == AF_INET ? sizeof address->v4 : sizeof address->v6))
        return false;
    return answer_value(call->id, 0), true;
}

void forget_addresses(void) {
    for (int index = 0; shown_count && index < BUCKETS; index++)
        while (buckets[index]) remove_shown(buckets[index]);
    memset(retired, 0, sizeof retired);
}
