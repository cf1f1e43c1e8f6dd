/* Prints one line of what it is asked for. Tests build it as a dynamic and as a static program. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

int main(int count, char **arguments) {
    const char *what = count > 1 ? arguments[1] : "";
    unsigned long long drawn[2] = {0};
    char name[] = "/tmp/chance.XXXXXX";
    if (!strcmp(what, "clock")) {
        struct timespec exact;
        struct timeval rough;
        clock_gettime(CLOCK_REALTIME, &exact), gettimeofday(&rough, NULL);
        return printf("%ld.%09ld/%ld/%ld\n", exact.tv_sec, exact.tv_nsec, rough.tv_usec, time(NULL)) < 0;
    }
    if (!strcmp(what, "mkstemp")) return mkstemp(name) < 0 || unlink(name) || puts(name + 12) < 0;
    if (!strcmp(what, "getrandom") && getrandom(drawn, sizeof drawn, 0) < 0) return 1;
    if (!strcmp(what, "arc4random")) arc4random_buf(drawn, sizeof drawn);
    if (!strcmp(what, "device") && !fread(drawn, sizeof drawn, 1, fopen("/dev/urandom", "r"))) return 1;
    return printf("%llx%llx\n", drawn[0], drawn[1]) < 0;
}
