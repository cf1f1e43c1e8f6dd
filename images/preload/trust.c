/* Has TLS libraries trust the proxy as far as they trust the real servers.
 *
 * A CA file that such a library opens gets the proxy's stand-ins for its roots appended, in memory.
 * Whoever else opens the file, to copy or to hash it, gets it as it is. */
#include <fcntl.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "network.h"

#define LARGEST_FILE (8 << 20)
#define CALLER __builtin_return_address(0)

extern char **environ;

struct search {
    const void *address;
    const char *text;
    bool is_found;
};

static int search_object(struct dl_phdr_info *object, size_t size, void *state) {
    struct search *search = state;
    bool has_address = false;
    (void)size;
#define EACH_SEGMENT(s) \
    for (const ElfW(Phdr) *s = object->dlpi_phdr; s < object->dlpi_phdr + object->dlpi_phnum; s++) \
        if (s->p_type == PT_LOAD && s->p_flags & PF_R && !(s->p_flags & PF_W))
    EACH_SEGMENT(segment)
        has_address |= (uintptr_t)search->address - object->dlpi_addr - segment->p_vaddr < segment->p_memsz;
    if (!has_address) return 0;
    EACH_SEGMENT(segment)
        search->is_found = search->is_found || memmem((void *)(object->dlpi_addr + segment->p_vaddr),
                                                      segment->p_memsz, search->text, strlen(search->text));
    return 1;
}

/* Whether the address lies in the code or constants of a program or library that has this text. */
static bool is_beside(const void *address, const char *text) {
    struct search search = {address, text, false};
    dl_iterate_phdr(search_object, &search);
    return search.is_found;
}

static bool ends_with(const char *text, const char *ending) {
    return strlen(text) >= strlen(ending) && !strcmp(text + strlen(text) - strlen(ending), ending);
}

/* bash has a getenv of its own, and allocators call ours before anything can be looked up. */
static char *variable(const char *name) {
    size_t length = strlen(name);
    for (char **entry = environ; length && entry && *entry; entry++)
        if (!strncmp(*entry, name, length) && (*entry)[length] == '=') return *entry + length + 1;
    return NULL;
}

static bool is_variable(const char *name, const char *path) { return variable(name) && !strcmp(variable(name), path); }

/* These programs use a TLS library to print, convert and hash certificates. */
static bool is_certificate_tool(void) {
    char words[256] = "";
    if (strcmp(program_invocation_short_name, "openssl") && strcmp(program_invocation_short_name, "certtool"))
        return false;
    long file = raw_syscall(SYS_openat, AT_FDCWD, (long)"/proc/self/cmdline", O_RDONLY | O_CLOEXEC, 0, 0, 0);
    raw_syscall(SYS_read, file, (long)words, sizeof words, 0, 0, 0), raw_syscall(SYS_close, file, 0, 0, 0, 0, 0);
    return !memmem(words, sizeof words, "\0s_client", 10);
}

/* The labels that OpenSSL and its forks, and GnuTLS, look for in a CA file. */
static bool is_tls_library(const void *caller) {
    return (is_beside(caller, "TRUSTED CERTIFICATE") || is_beside(caller, "-----BEGIN X509 CERTIFICATE")) &&
           !is_certificate_tool();
}

/* A script or a setting can quote a certificate too, but does not end with one. Returns its size. */
static size_t size_of_pem_file(int file) {
    char tail[2048];
    struct stat status;
    if (raw_syscall(SYS_fstat, file, (long)&status, 0, 0, 0, 0) || !S_ISREG(status.st_mode) ||
        !status.st_blocks || status.st_size > LARGEST_FILE)
        return 0;
    off_t start = status.st_size > (off_t)sizeof tail ? status.st_size - (off_t)sizeof tail : 0;
    long end = raw_syscall(SYS_pread64, file, (long)tail, sizeof tail, start, 0, 0);
    for (long line; end > 0; end = line - 1) {
        for (line = end; line && tail[line - 1] != '\n';) line--;
        if (line == end || tail[line] == '#' || tail[line] == '\r') continue;
        bool is_end = end - line > 9 && !memcmp(tail + line, "-----END ", 9);
        return is_end && !memcmp(tail + end - 5 - (tail[end - 1] == '\r'), "-----", 5) ? status.st_size : 0;
    }
    return 0;
}

static bool put_all(int call, int file, const char *data, size_t size) {
    for (long done; size; data += done, size -= done)
        if ((done = raw_syscall(call, file, (long)data, size, MSG_NOSIGNAL, 0, 0)) < 0) {
            if (errno != EINTR) return false;
            done = 0;
        }
    return true;
}

/* Makes the stream read this text and its stand-ins. On any failure it stays as it is. */
static void add_stand_ins(FILE *stream, const char *text, size_t size, bool with_public) {
    char buffer[4096];
    long got = -1, channel = ask_init(with_public ? ASK_FOR_STAND_INS_AND_PUBLIC : ASK_FOR_STAND_INS, NULL, 0);
    if (channel < 0) return;
    long copy = raw_syscall(SYS_memfd_create, (long)"bundle", MFD_CLOEXEC, 0, 0, 0, 0);
    if (put_all(SYS_write, copy, text, size) && put_all(SYS_write, copy, "\n", 1) &&
        put_all(SYS_sendto, channel, text, size) && !shutdown(channel, SHUT_WR))
        do got = raw_syscall(SYS_read, channel, (long)buffer, sizeof buffer, 0, 0, 0);
        while (got > 0 ? put_all(SYS_write, copy, buffer, got) : got && errno == EINTR);
    if (!got && !raw_syscall(SYS_lseek, copy, 0, SEEK_SET, 0, 0, 0))
        raw_syscall(SYS_dup3, copy, fileno(stream), O_CLOEXEC, 0, 0, 0);
    raw_syscall(SYS_close, copy, 0, 0, 0, 0, 0), raw_syscall(SYS_close, channel, 0, 0, 0, 0, 0);
}

static bool is_main_ca(const char *path) {
    if (!path || !ends_with(path, MAIN_CA_NAME)) return false;
    const char *own = variable("SSL_CERT_DIR");
    size_t folder = strlen(path) - strlen(MAIN_CA_NAME);
    return strstr(path, "/ssl/certs/") || strstr(path, "/tls/certs/") || (own && memmem(own, strlen(own), path, folder));
}

/* In a sandbox no real server is met, so the main CA alone can take the place of a package's roots. */
static bool is_replaced(const char *path) {
    return (ends_with(path, "/certifi/cacert.pem") || ends_with(path, "/botocore/cacert.pem") ||
            ends_with(path, "/httplib2/cacerts.txt") || ends_with(path, "/data/ca-certificates.crt")) &&
           !ask_init(ASK_IF_WATCHED, NULL, 0);
}

static FILE *open_for(const void *caller, const char *path, const char *mode) {
    if (!path || mode[0] != 'r' || strchr(mode, '+') || !strcmp(path, CA_BUNDLE_PATH)) return REAL(fopen)(path, mode);
    bool is_main = is_main_ca(path);
    if (is_replaced(path) && is_tls_library(caller)) return REAL(fopen)(CA_BUNDLE_PATH, mode);
    FILE *stream = REAL(fopen)(is_main ? "/dev/null" : path, mode);
    int saved = errno;
    size_t size = stream && !is_main ? size_of_pem_file(fileno(stream)) : 0;
    if (stream && is_main) add_stand_ins(stream, "", 0, true);
    if (size && is_tls_library(caller)) {
        char *text = mmap(NULL, size, PROT_READ, MAP_PRIVATE, fileno(stream), 0);
        /* Node adds this file to public roots of its own, which it does not read from any. */
        if (text != MAP_FAILED) add_stand_ins(stream, text, size, is_variable("NODE_EXTRA_CA_CERTS", path)), munmap(text, size);
    }
    errno = saved;
    return stream;
}

EXPORT FILE *fopen(const char *path, const char *mode) { return open_for(CALLER, path, mode); }

EXPORT FILE *fopen64(const char *path, const char *mode) { return open_for(CALLER, path, mode); }

/* OpenSSL tests for a root in a folder before it opens it, as Chromium does for a policy. Before glibc
 * 2.33, programs call the last two of these. The kernel's structure is the C library's on both of our architectures. */
static int status_of(const char *path, void *status) {
    if (is_main_ca(path)) path = "/dev/null";
    else if (path && ends_with(path, "/policies/managed/" POLICY_NAME)) path = SANDBOX_DIR "/run/" POLICY_NAME;
    return raw_syscall(SYS_newfstatat, is_quiet(path) ? UNWATCHED_FOLDER : AT_FDCWD, (long)path, (long)status, 0, 0, 0);
}
EXPORT int stat(const char *path, struct stat *status) { return status_of(path, status); }
EXPORT int stat64(const char *path, struct stat64 *status) { return status_of(path, status); }
EXPORT int __xstat(int version, const char *path, void *status) { return (void)version, status_of(path, status); }
EXPORT int __xstat64(int version, const char *path, void *status) { return (void)version, status_of(path, status); }

static char *system_bundle(void) {
    static char *const PATHS[] = {"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/cert.pem"};
    int saved = errno;
    size_t index = 0;
    while (index < 3 && raw_syscall(SYS_faccessat, AT_FDCWD, (long)PATHS[index], R_OK, 0, 0, 0)) index++;
    errno = saved;
    return index < 3 ? PATHS[index] : NULL;
}

/* Some clients have the public roots built in, and read a file only if a variable names one. They
 * are answered here, so that the environment, which scripts see and children get, stays the user's. */
EXPORT char *getenv(const char *name) {
    char *value = variable(name);
    if (value && value[0]) return value;
    if (!strcmp(name, "NODE_EXTRA_CA_CERTS") && is_beside(name, "")) return MAIN_CA_PATH;
    if (!strcmp(name, "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH") && is_beside(name, "")) return system_bundle();
    if (!strcmp(name, "DENO_CERT") && is_beside(CALLER, "/rustc/") && ask_init(ASK_IF_WATCHED, NULL, 0) >= 0)
        return CA_BUNDLE_PATH;
    if (!strcmp(name, "SSL_CERT_FILE") && is_beside(CALLER, "/rustc/") && !is_beside(CALLER, "NODE_EXTRA_CA_CERTS"))
        return system_bundle();
    return value;
}
