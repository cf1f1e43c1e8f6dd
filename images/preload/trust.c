/* Has TLS libraries trust the gateway. */
#include <stdio.h>
#include <string.h>

#include "preload.h"

/* Python packages carry their own CA bundles, wherever they are installed, images included. */
static const char *trusted(const char *path) {
    static const char *const BUNDLES[] = {"/certifi/cacert.pem", "/botocore/cacert.pem",
                                          "/httplib2/cacerts.txt", "/data/ca-certificates.crt"};
    size_t length = path ? strlen(path) : 0;
    for (size_t index = 0; index < sizeof BUNDLES / sizeof *BUNDLES; index++) {
        size_t suffix = strlen(BUNDLES[index]);
        if (length >= suffix && !strcmp(path + length - suffix, BUNDLES[index]))
            return CA_BUNDLE_PATH;
    }
    return path;
}

EXPORT FILE *fopen(const char *path, const char *mode) { return REAL(fopen)(trusted(path), mode); }

EXPORT FILE *fopen64(const char *path, const char *mode) { return fopen(path, mode); }
