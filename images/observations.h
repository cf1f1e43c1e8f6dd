/* Notes what a run's programs waited for, read from the wall clock and got by chance.
 *
 * Nothing here changes what a program is given. The verdict takes it as proof that a value was made up. */
#pragma once
#include <stdbool.h>
#include <stddef.h>

#include "shared_page.h"

#define UUID_SIZE 16
#define NODES_UUID_BATCH (128 * UUID_SIZE)
#define PORT_MARK (1u << 24)
#define KERNELS_UUID_MARK (1u << 25)
#define LEAST_LONG_WAIT (90 * MILLISECOND)
#define MOST_SHORT_WAITS (MOST_OBSERVED / 2) /* they must leave room for the long ones */
/* Marks beside a wait's process id. */
#define SLEEP_MARK (1 << 28)      /* nothing but time could end it */
#define CONSTANT_MARK (1 << 29)   /* a sleep of whole milliseconds, which was hardly worked out from the clock */
#define AFTER_POLL_MARK (1 << 30) /* its thread had just found that a child was still running */

#define APPEND(count, list, ...)                                              \
    do {                                                                      \
        uint32_t place = __atomic_fetch_add(&(count), 1, __ATOMIC_RELAXED);   \
        if (place < sizeof(list) / sizeof *(list)) (list)[place] = __VA_ARGS__; \
    } while (0)

static inline int32_t since_start(const struct observations *seen, int64_t wall_time) {
    return wall_time / MILLISECOND - seen->head.start;
}

static inline void observe_wait(struct observations *seen, int64_t wall_time, int64_t duration, int32_t process) {
    if (duration < LEAST_LONG_WAIT && __atomic_fetch_add(&seen->head.short_wait_count, 1, __ATOMIC_RELAXED) >= MOST_SHORT_WAITS)
        return;
    APPEND(seen->head.wait_count, seen->waits, (struct wait){since_start(seen, wall_time), duration / MILLISECOND, process});
}

static inline void observe_reading(struct observations *seen, int64_t wall_time) {
    int32_t time = since_start(seen, wall_time);
    if (time == seen->last_reading && seen->head.reading_count) return;
    seen->last_reading = time;
    APPEND(seen->head.reading_count, seen->readings, time);
}

/* Only 24 bits of a digest are kept, since such a draw may be a key. Bytes 6 and 8 hold a uuid's version. */
static inline void observe_draw(struct observations *seen, const char *bytes, size_t size) {
    for (size_t start = 0; (size == UUID_SIZE || size == NODES_UUID_BATCH) && start < size; start += UUID_SIZE) {
        uint64_t hash = EMPTY_TEXT_HASH;
        for (int index = 0; index < UUID_SIZE; index++)
            if (index != 6 && index != 8) hash = hash_byte(hash, bytes[start + index]);
        APPEND(seen->head.draw_count, seen->draws, (hash >> 20) % PORT_MARK);
    }
}

/* The kernel draws that one, so we see only that it was asked for. */
static inline void observe_kernels_uuid(struct observations *seen) {
    APPEND(seen->head.draw_count, seen->draws, KERNELS_UUID_MARK);
}

static inline void observe_port(struct observations *seen, uint16_t port) {
    APPEND(seen->head.draw_count, seen->draws, PORT_MARK | port);
}
