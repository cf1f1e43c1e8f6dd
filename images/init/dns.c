/* Gives each host name an address of its own, so that a connect() reveals the name. It is a loopback
 * address, unless the runner has a recorded one. */
#include <arpa/inet.h>
#include <ctype.h>
#include <string.h>
#include <unistd.h>

#include "network.h"

#define FIRST_ADDRESS 0x7f4d0001 /* 127.77.0.1 */
#define MAX_NAMES 16384
#define HEADER_SIZE 12
#define TYPE_A 1
#define SERVER_FAILURE 2

int dns_socket = -1;

static struct name {
    char text[NAME_SIZE];
    bool asked;
    int response_code;
    struct in_addr address;
} names[MAX_NAMES];
static unsigned name_count;

static struct query {
    struct sockaddr_in sender;
    unsigned char packet[512];
    size_t size; /* to the end of the question */
    unsigned name, type;
} waiting[MAX_PENDING];
static unsigned waiting_count;

void open_dns(void) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(53),
                                  .sin_addr = {inet_addr("127.0.0.53")}};
    dns_socket = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (bind(dns_socket, (void *)&address, sizeof address) < 0) die("binding the DNS port");
}

const char *name_of(struct in_addr address) {
    for (unsigned index = 0; index < name_count; index++)
        if (names[index].address.s_addr == address.s_addr) return names[index].text;
    return NULL;
}

void set_address(unsigned index, const char *address) {
    if (index < name_count) inet_pton(AF_INET, address, &names[index].address);
}

static bool parse_question(struct query *query, size_t size, char text[NAME_SIZE]) {
    size_t at = HEADER_SIZE, length = 0;
    while (at < size && query->packet[at]) {
        size_t label = query->packet[at++];
        if (label > 63 || at + label > size || length + label + 2 > NAME_SIZE) return false;
        if (length) text[length++] = '.';
        for (; label; label--, at++) {
            if (!isgraph(query->packet[at])) return false;
            text[length++] = tolower(query->packet[at]);
        }
    }
    text[length] = 0;
    if (!length || at + 5 > size) return false;
    query->type = query->packet[at + 1] << 8 | query->packet[at + 2];
    query->size = at + 5;
    return true;
}

static void respond(struct query *query, int response_code) {
    unsigned char *packet = query->packet;
    bool has_address = !response_code && query->type == TYPE_A;
    packet[2] = 0x80 | (packet[2] & 1), packet[3] = 0x80 | (response_code & 15);
    memcpy(packet + 4, (unsigned char[]){0, 1, 0, has_address, 0, 0, 0, 0}, 8);
    if (has_address) {
        memcpy(packet + query->size, "\xc0\x0c\0\1\0\1\0\0\0\0\0\4", 12);
        memcpy(packet + query->size + 12, &names[query->name].address, 4);
    }
    sendto(dns_socket, packet, query->size + (has_address ? 16 : 0), 0, (void *)&query->sender,
           sizeof query->sender);
}

void handle_query(void) {
    struct query query;
    char text[NAME_SIZE];
    socklen_t sender_size = sizeof query.sender;
    ssize_t size = recvfrom(dns_socket, query.packet, sizeof query.packet - 16, 0,
                            (void *)&query.sender, &sender_size);
    if (size <= HEADER_SIZE || !parse_question(&query, size, text)) return;
    for (query.name = 0; query.name < name_count; query.name++)
        if (!strcmp(names[query.name].text, text)) break;
    if (query.name == MAX_NAMES || waiting_count == MAX_PENDING) {
        respond(&query, SERVER_FAILURE);
        return;
    }
    struct name *name = &names[query.name];
    if (query.name == name_count) {
        *name = (struct name){.address = {htonl(FIRST_ADDRESS + name_count)}};
        strcpy(name->text, text);
        name_count++;
    }
    /* Other types get no records, and share the fate of the address query beside them. */
    if (query.type != TYPE_A && !name->asked) {
        respond(&query, name->response_code);
        return;
    }
    waiting[waiting_count++] = query;
    if (query.type == TYPE_A) tell(text, strlen(text), "resolve %u", query.name);
    name->asked = true;
}

void decide_name(unsigned index, int response_code) {
    if (index >= name_count) return;
    names[index].asked = false;
    names[index].response_code = response_code;
    for (unsigned at = waiting_count; at--;) {
        if (waiting[at].name != index) continue;
        respond(&waiting[at], response_code);
        waiting[at] = waiting[--waiting_count];
    }
}

bool queries_undecided(void) { return waiting_count; }

void forget_names(void) { name_count = waiting_count = 0; }
