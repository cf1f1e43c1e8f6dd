/* ChaCha20 keys, each derived from another. Stored traces depend on every detail of this. */
#pragma once
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define SIZE_CLASSES 61

enum purpose { PROGRAM = 1, THREAD, FORK, UNPLACED, DRAW, OUTPUT, RESTART, DIGEST, SYSTEM_CALL, DEVICE, AUXILIARY, NAME };

struct key {
    uint32_t words[8];
};

#define ROTATE(value, bits) ((value) << (bits) | (value) >> (32 - (bits)))
#define MIX(a, b, d, bits) x[a] += x[b], x[d] = ROTATE(x[d] ^ x[a], bits)
#define QUARTER(a, b, c, d) MIX(a, b, d, 16), MIX(c, d, b, 12), MIX(a, b, d, 8), MIX(c, d, b, 7)

static inline struct key derive(struct key key, enum purpose purpose, uint32_t label, uint64_t count) {
    uint32_t input[16] = {0x61707865, 0x3320646e, 0x79622d32, 0x6b206574}, x[16];
    for (int word = 0; word < 8; word++) input[4 + word] = key.words[word];
    input[12] = purpose, input[13] = label, input[14] = count, input[15] = count >> 32;
    for (int word = 0; word < 16; word++) x[word] = input[word];
    for (int round = 0; round < 10; round++) {
        QUARTER(0, 4, 8, 12), QUARTER(1, 5, 9, 13), QUARTER(2, 6, 10, 14), QUARTER(3, 7, 11, 15);
        QUARTER(0, 5, 10, 15), QUARTER(1, 6, 11, 12), QUARTER(2, 7, 8, 13), QUARTER(3, 4, 9, 14);
    }
    for (int word = 0; word < 8; word++) key.words[word] = x[word] + input[word];
    return key;
}

static inline struct key key_of(const uint32_t seed[8]) {
    struct key key;
    memcpy(&key, seed, sizeof key);
    return key;
}

/* The key's bytes from `start` on, which is a multiple of a key's size. */
static inline void expand(struct key key, uint64_t start, void *buffer, size_t size) {
    for (size_t done = 0; done < size; done += sizeof key) {
        struct key block = derive(key, OUTPUT, 0, start + done);
        memcpy((char *)buffer + done, &block, size - done < sizeof block ? size - done : sizeof block);
    }
}
