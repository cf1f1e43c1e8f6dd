/* Adds to the CA bundles and the hosts file that programs read past the preload library's hooks:
 * static programs, Bun, and those in Go and Rust. Any other program is given the files as they are.
 * Chromium reads no bundle, and is given a policy. */
#include <elf.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "files.h"
#include "network.h"

#define LARGEST_FILE (8 << 20)
#define NOTES_END 8192

static const char *const SYSTEM_BUNDLES[] = {
    "/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/cert.pem",
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem", "/etc/ssl/ca-bundle.pem", "/usr/lib/ssl/cert.pem", NULL};
static const char *const VARIABLES[] = {"SSL_CERT_FILE", "AWS_CA_BUNDLE", "CODEX_CA_CERTIFICATE",
                                        "NODE_EXTRA_CA_CERTS", NULL};

int open_stand_in_channel(bool with_public) {
    const char *label = with_public ? "trust public" : "trust";
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair)) return -1;
    send_descriptor(proxy_socket, pair[0], label, strlen(label));
    close(pair[0]);
    return pair[1];
}

static bool has_loader(const char *image, size_t size) {
    const Elf64_Ehdr *head = (const void *)image;
    if (size < sizeof *head || head->e_phoff > size || head->e_phnum * sizeof(Elf64_Phdr) > size - head->e_phoff)
        return true;
    for (int index = 0; index < head->e_phnum; index++)
        if (((const Elf64_Phdr *)(image + head->e_phoff))[index].p_type == PT_INTERP) return true;
    return false;
}

/* Machine code is most of a large program, and has no text in it, so it is not searched. */
static bool holds_text(const char *image, size_t size, const char *text) {
    const Elf64_Ehdr *head = (const void *)image;
    size_t code_start = size, code_size = 0;
    bool has_sections = size >= sizeof *head && head->e_shoff <= size &&
                        head->e_shnum * sizeof(Elf64_Shdr) <= size - head->e_shoff;
    for (int index = 0; has_sections && index < head->e_shnum; index++) {
        const Elf64_Shdr *section = (const Elf64_Shdr *)(image + head->e_shoff) + index;
        bool fits = section->sh_offset <= size && section->sh_size <= size - section->sh_offset;
        if (fits && section->sh_flags & SHF_EXECINSTR && section->sh_size > code_size)
            code_start = section->sh_offset, code_size = section->sh_size;
    }
    size_t code_end = code_start + code_size;
    return memmem(image, code_start, text, strlen(text)) ||
           memmem(image + code_end, size - code_end, text, strlen(text));
}

static bool image_reads_alone(const char *image, size_t size, const char *sign) {
#define HOLDS(text) holds_text(image, size, text)
    bool is_go = memmem(image, size < NOTES_END ? size : NOTES_END, "\4\0\0\0Go\0\0", 8);
    /* Node and Deno open files for any purpose, and have other ways to trust us. Bun has none. */
    return HOLDS(sign) && (is_go || !has_loader(image, size) || HOLDS("bun:ffi") ||
                           (HOLDS("/rustc/") && !HOLDS("NODE_EXTRA_CA_CERTS")));
}

/* Whether the thread's program is of that kind and has this text in it. */
static bool reads_alone(pid_t thread, const char *sign) {
    static struct set searched, found;
    char path[64];
    struct stat status;
    snprintf(path, sizeof path, "/proc/%d/exe", thread);
    if (stat(path, &status)) return false;
    uint64_t key = hash_text(status.st_ino * 1000003 + status.st_size + status.st_mtim.tv_nsec, sign);
    if (set_add(&searched, key)) {
        int file = open(path, O_RDONLY | O_CLOEXEC);
        char *image = mmap(NULL, status.st_size, PROT_READ, MAP_PRIVATE, file, 0);
        if (image != MAP_FAILED && image_reads_alone(image, status.st_size, sign)) set_add(&found, key);
        if (image != MAP_FAILED) munmap(image, status.st_size);
        close(file);
    }
    return set_has(&found, key);
}

static bool is_system_bundle(const char *name) {
    for (const char *const *bundle = SYSTEM_BUNDLES; *bundle; bundle++)
        if (!strcmp(name, *bundle)) return true;
    return false;
}

static bool is_named_like_pem(const char *name) {
    const char *ending = strrchr(name, '.');
    return ending && (!strcmp(ending, ".pem") || !strcmp(ending, ".crt") || !strcmp(ending, ".cer") ||
                      !strcmp(ending, ".cert") || !strcmp(ending, ".key"));
}

static bool is_named_by_variable(pid_t thread, const char *name) {
    if (!is_named_like_pem(name)) return false;
    for (const char *const *known = VARIABLES; *known; known++)
        if (has_variable(thread, *known, name)) return true;
    return false;
}

static bool append_stand_ins(int copy, bool with_public) {
    char buffer[16384];
    struct timeval patience = {10, 0};
    int channel = open_stand_in_channel(with_public);
    setsockopt(channel, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
    setsockopt(channel, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
    for (off_t offset = 0; sendfile(channel, copy, &offset, LARGEST_FILE) > 0;) {}
    shutdown(channel, SHUT_WR);
    ssize_t size;
    while ((size = read(channel, buffer, sizeof buffer)) > 0 && write(copy, buffer, size) == size) {}
    close(channel);
    return !size;
}

static bool answer_with_copy(const struct seccomp_notif *call, int copy, bool is_made, int flags) {
    if (is_made) lseek(copy, 0, SEEK_SET), answer_with_file(call->id, copy, flags & O_CLOEXEC);
    close(copy);
    return is_made;
}

static bool answer_with_more(const struct seccomp_notif *call, const struct target *target, int flags, bool is_hosts) {
    char path[FULL_PATH_SIZE];
    path_from_here(target, path);
    int real = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK), copy = memfd_create("bundle", MFD_CLOEXEC);
    /* Bun adds that file to public roots of its own. */
    bool with_public = has_variable(call->pid, "NODE_EXTRA_CA_CERTS", target->name);
    bool is_made = sendfile(copy, real, NULL, LARGEST_FILE) > 0 && write(copy, "\n", 1) == 1 &&
                   (is_hosts ? dprintf(copy, HOOKS_ADDRESS " " HOOKS_HOST "\n") > 0 : append_stand_ins(copy, with_public));
    close(real);
    if (is_made) note_use(target, READS);
    return answer_with_copy(call, copy, is_made, flags);
}

/* Chromium lists its folder of policies, and then opens each by its path there. */
static bool answer_for_policies(const struct seccomp_notif *call, const char *name, int flags) {
    const char *rest = strncmp(name, "/etc/", 5) ? NULL : strstr(name, "/policies/managed");
    char program[PROGRAM_SIZE], folder[PATH_MAX];
    if (!rest || (process_of(call->pid, program), !strstr(program, "chrom") && !strstr(program, "headless")))
        return false;
    rest += strlen("/policies/managed");
    bool is_ours = !strcmp(rest, "/" POLICY_NAME);
    if (rest[0] && !is_ours) return false;
    snprintf(folder, sizeof folder, "%s/%s", run_folder, is_ours ? POLICY_NAME : "policies");
    if (!is_ours) mkdir(folder, 0700);
    int file = open(folder, O_RDONLY | O_CLOEXEC);
    DIR *real = is_ours ? NULL : opendir(name);
    for (struct dirent *entry; real && (entry = readdir(real));) mknodat(file, entry->d_name, S_IFREG | 0600, 0);
    if (real) closedir(real);
    if (!is_ours) mknodat(file, POLICY_NAME, S_IFREG | 0600, 0);
    return answer_with_copy(call, file, file >= 0, flags);
}

bool answer_own_resolver_or_tls(const struct seccomp_notif *call) {
    struct target target; /* an initializer would clear 4 kB for every watched call */
    char path[FULL_PATH_SIZE];
    int first = call->data.nr == SYS_openat;
#ifdef SYS_open
    if (!first && call->data.nr != SYS_open) return false;
#else
    if (!first) return false;
#endif
    int flags = call->data.args[first + 1];
    if (flags & (O_ACCMODE | O_PATH) || !read_string(call->pid, call->data.args[first], target.name, sizeof target.name))
        return false;
    target.thread = call->pid, target.folder = first ? (int)call->data.args[0] : AT_FDCWD;
    if (!strcmp(target.name, MAIN_CA_PATH)) {
        int copy = memfd_create("bundle", MFD_CLOEXEC);
        if (!is_passing) append_stand_ins(copy, true);
        return answer_with_copy(call, copy, copy >= 0, flags);
    }
    if (is_passing || !strcmp(target.name, CA_BUNDLE_PATH)) return false;
    if (is_watching && answer_for_policies(call, target.name, flags)) return true;
    if (is_watching && !strcmp(target.name, "/etc/hosts") && !is_in_lookup(call->pid))
        return reads_alone(call->pid, HOOKS_HOST) && answer_with_more(call, &target, flags, true);
    bool is_bundle = is_system_bundle(target.name) ? is_watching : is_named_by_variable(call->pid, target.name);
    if (is_bundle && reads_alone(call->pid, "SSL_CERT_FILE")) return answer_with_more(call, &target, flags, false);
    /* Its roots or its key may go to a TLS library by a way that we cannot add to. */
    if (is_watching && is_named_like_pem(target.name) && !is_system_bundle(target.name) && full_path(&target, path))
        tell(path, strlen(path), "opened-pem %d %d", process_id(call->pid), call->pid);
    return false;
}
