/* Tells the init what names resolve to, so that a connection to a real address has a name. */
#include <arpa/inet.h>
#include <netdb.h>
#include <string.h>

#include "python.h"

struct report {
    char text[LONGEST_LOOKUP];
    size_t size;
};

static void add_word(struct report *report, const char *word) {
    size_t length = strlen(word);
    if (report->size + length >= sizeof report->text) return;
    memcpy(report->text + report->size, word, length);
    report->size += length;
    report->text[report->size++] = ' ';
}

static void add_address(struct report *report, int family, const void *address) {
    char text[INET6_ADDRSTRLEN];
    if (inet_ntop(family, address, text, sizeof text)) add_word(report, text);
}

/* Returns the name to look up. No real resolver knows the hooks' host. */
static const char *begin(struct report *report, const char *name) {
    report->size = 0;
    add_word(report, name);
    *task_slot() = IN_LOOKUP;
    return !strcmp(name, HOOKS_HOST) && ask_init(ASK_IF_WATCHED, NULL, 0) == 1 ? HOOKS_ADDRESS : name;
}

static void end(const struct report *report) {
    *task_slot() = 0;
    ask_init(REPORT_LOOKUP, report->text, report->size);
}

EXPORT int getaddrinfo(const char *name, const char *service, const struct addrinfo *hints,
                       struct addrinfo **found) {
    struct report report;
    if (!name || !name[0] || strchr(name, ' ')) {
        /* With no name it still connects datagram sockets, to sort its answers. */
        *task_slot() = IN_LOOKUP;
        int error = REAL(getaddrinfo)(name, service, hints, found);
        *task_slot() = 0;
        return error;
    }
    int error = REAL(getaddrinfo)(begin(&report, name), service, hints, found);
    const struct addrinfo *first = error ? NULL : *found;
    for (const struct addrinfo *each = first; each; each = each->ai_next) {
        const struct sockaddr_in *v4 = (void *)each->ai_addr;
        const struct sockaddr_in6 *v6 = (void *)each->ai_addr;
        if (each->ai_socktype == first->ai_socktype)
            add_address(&report, each->ai_family, each->ai_family == AF_INET ? (void *)&v4->sin_addr : &v6->sin6_addr);
    }
    /* A replay's resolver is not asked these questions, or answers them the same by itself. */
    bool is_for_replays = !hints || !(hints->ai_flags & AI_NUMERICHOST || hints->ai_family == AF_INET6);
    if (is_for_replays && (error == EAI_NONAME || error == EAI_NODATA || error == EAI_ADDRFAMILY))
        add_word(&report, "unknown");
    if (is_for_replays && (error == EAI_AGAIN || error == EAI_FAIL)) add_word(&report, "failed");
    end(&report);
    if (error) offer_stop(SENDS, -1);
    return error;
}

static void end_with_host(struct report *report, const struct hostent *host, int error) {
    for (char **each = host ? host->h_addr_list : NULL; each && *each; each++)
        add_address(report, host->h_addrtype, *each);
    if (!host && error != NETDB_INTERNAL) add_word(report, error == TRY_AGAIN ? "failed" : "unknown");
    end(report);
}

EXPORT struct hostent *gethostbyname(const char *name) {
    struct report report;
    struct hostent *host = REAL(gethostbyname)(begin(&report, name));
    end_with_host(&report, host, h_errno);
    return host;
}

EXPORT int gethostbyname_r(const char *name, struct hostent *space, char *buffer, size_t size,
                           struct hostent **host, int *error) {
    struct report report;
    int result = REAL(gethostbyname_r)(begin(&report, name), space, buffer, size, host, error);
    end_with_host(&report, *host, result == ERANGE ? NETDB_INTERNAL : *error);
    return result;
}
