/* What particular runtimes need, such as those that do not seed themselves from getrandom() alone. */
#include <sys/syscall.h>
#include <sys/time.h>
#include <unistd.h>

#include "preload.h"

#define SEEDRAND_SIZE 64

/* Each is NULL in a process of another kind. */
#define OPTIONAL __attribute__((weak, visibility("default")))
OPTIONAL void node_module_register(void *);
OPTIONAL int RAND_set_rand_method(const void *);
OPTIONAL void seedrand(void);      /* bash */
OPTIONAL void seedrand32(void);    /* bash, from 5.1 */
OPTIONAL void _cgo_topofstack(void); /* Go */

/* AddressSanitizer ends a program if any library was loaded before its own. */
EXPORT const char *__asan_default_options(void) { return "verify_asan_link_order=0"; }

static int give_bytes(unsigned char *buffer, int size) { return draw_entropy(buffer, size), 1; }

static int succeed(void) { return 1; }

/* OpenSSL's RAND_METHOD. Its own generator mixes in the time and the process id. */
static const struct {
    int (*seed)(void), (*bytes)(unsigned char *, int);
    void (*cleanup)(void);
    int (*add)(void), (*pseudo_bytes)(unsigned char *, int), (*status)(void);
} PINNED_GENERATOR = {succeed, give_bytes, NULL, succeed, give_bytes, succeed};

void pin_runtimes(void) {
    if (_cgo_topofstack) raw_syscall(SYS_getrandom, 0, 0, BYPASSES_LIBC, 0, 0, 0);
    /* Node seeds Math.random from OpenSSL too. */
    if (pins_all_entropy() && node_module_register && RAND_set_rand_method)
        RAND_set_rand_method(&PINNED_GENERATOR);
}

/* The seed is the exclusive or of the time and of the values below, which this cancels. */
bool seed_bash(const void *caller, struct timeval *time) {
    if (!seedrand || (uintptr_t)caller - (uintptr_t)seedrand >= SEEDRAND_SIZE || !pins_all_entropy())
        return false;
    uint32_t seed, cancelled = getpid();
    if (seedrand32) cancelled ^= getppid() ^ getuid() ^ (uintptr_t)seedrand;
    draw_entropy(&seed, sizeof seed);
    *time = (struct timeval){seed ^ cancelled, 0};
    return true;
}
