/* Logs what a program reads from its clocks, and in a replay gives it the recorded values in order.
 *
 * Invariants:
 * - No clock runs backwards within a process.
 * - A series is followed only while the thread waits as it did. Unless the code has changed, a slow
 *   machine is no reason to stop.
 * - After the last value that was given back, the clock runs on from that value. */
#pragma once
#include "programs.h"

#define MOST_READINGS_OF_A_SERIES 32768
#define OWN_WAIT_SLACK_MS 20
#define OTHER_WAIT_SLACK_MS 300
#define SKIP_SLACK (SECOND / 2)
#define SLOWER_CODE_SLACK (SECOND / 4)
#define MOST_SLOWDOWN 10
#define STALL_IN_A_SERIES (3 * SECOND)
#define STALL_BEFORE_A_SERIES (30 * SECOND)

/* A thread's place in one series. */
struct cursor {
    bool has_begun, has_stopped;
    uint32_t chunk, index, own_chunk, logged;
    int64_t last;
    struct mark mark;
};

/* How a process sees one clock. */
struct view {
    int64_t offset, latest;
    int64_t shift; /* added to the recorded values */
    bool is_marked;
    struct mark mark;
};

/* Where a series' values count from. Only the wall clock means the same on another day. */
enum base { WALL, FIRST_READING, RECORDED_BOOT };

struct reader {
    struct identity identity;
    uint64_t series;
    enum base base;
    struct cursor *cursor;
    struct view *view;
    uint32_t own_waits;
};

static inline int64_t magnitude(int64_t value) { return value < 0 ? -value : value; }

/* Holds the series' first chunk, or else 0. The table is never full. */
static inline uint32_t *slot_of_series(struct shared_page *page, uint64_t series) {
    uint32_t slot = (series >> 32) % SERIES_SLOTS;
    for (uint32_t chunk, tries = 0; tries < SERIES_SLOTS; tries++, slot = (slot + 1) % SERIES_SLOTS)
        if (!(chunk = page->first_chunks[slot]) ||
            page->recorded.chunks[(chunk - 1) % MOST_CHUNKS].series == series)
            break;
    return &page->first_chunks[slot];
}

static inline int64_t lag_of(struct mark mark) { return mark.live.time - mark.recorded.time; }

static inline bool waited_alike(struct mark before, struct mark now, enum base base, bool is_first) {
    int64_t old_gap = now.recorded.time - before.recorded.time, gap = now.live.time - before.live.time;
    int64_t old_own = now.recorded.own_waits - before.recorded.own_waits;
    int64_t own = now.live.own_waits - before.live.own_waits;
    if (magnitude(own - old_own) > OWN_WAIT_SLACK_MS + old_own / 20) return false;
    /* Another process's sleep may have run beside this thread, so it counts only if it shows. */
    int64_t more = (int64_t)(int32_t)(now.live.all_waits - before.live.all_waits) -
                   (int32_t)(now.recorded.all_waits - before.recorded.all_waits);
    int64_t longer = (gap - old_gap) / MILLISECOND;
    if (magnitude(more) > OTHER_WAIT_SLACK_MS && (more > 0 ? longer > more / 2 : longer < more / 2))
        return false;
    /* Between two commands, the runner brings a replay that was early or late back into step. */
    bool may_be_paced = base == WALL && is_first;
    if (may_be_paced && magnitude(lag_of(now)) <= magnitude(lag_of(before))) return true;
    int64_t lead = may_be_paced && lag_of(before) < 0 ? -lag_of(before) : 0;
    old_gap = magnitude(old_gap), gap = magnitude(gap - lead);
    /* Time is skipped only while everything waits, whatever the machine's load. */
    if (now.skipped - before.skipped - lead - SKIP_SLACK > old_gap) return false;
    int64_t stall = is_first ? STALL_BEFORE_A_SERIES : STALL_IN_A_SERIES;
    return (gap - stall) / MOST_SLOWDOWN < old_gap && (old_gap - stall) / MOST_SLOWDOWN < gap;
}

/* Changed code that got the old readings would pass a test of its own speed. */
static inline bool is_much_slower(struct mark before, struct mark now) {
    return now.live.time - before.live.time > 2 * (now.recorded.time - before.recorded.time) + SLOWER_CODE_SLACK;
}

static inline const struct reading *next_recorded(struct shared_page *page, struct cursor *cursor) {
    while (cursor->chunk) {
        const struct chunk *chunk = &page->recorded.chunks[(cursor->chunk - 1) % MOST_CHUNKS];
        if (cursor->index < at_most(chunk->used, CHUNK_READINGS))
            return &chunk->readings[cursor->index++ % CHUNK_READINGS];
        cursor->chunk = chunk->next > cursor->chunk ? chunk->next : 0, cursor->index = 0;
    }
    return NULL;
}

/* Sets the view's offset so that `live` shows the next recorded value. False if none is due. */
static inline bool follow(struct shared_page *page, struct reader reader, struct reading live,
                          int64_t *value) {
    struct cursor *cursor = reader.cursor;
    struct view *view = reader.view;
    if (!cursor->has_begun) cursor->chunk = *slot_of_series(page, reader.series);
    const struct reading *recorded = next_recorded(page, cursor);
    if (!recorded) return false;
    struct mark now = {*recorded, live, page->skipped}, before = cursor->mark;
    if (!cursor->has_begun) {
        before = reader.base == WALL ? page->wall_mark : view->is_marked ? view->mark : now;
        before.recorded.own_waits = before.live.own_waits = 0;
    }
    if (!waited_alike(before, now, reader.base, !cursor->has_begun)) return false;
    if (page->has_other_code && cursor->has_begun && is_much_slower(before, now)) return false;
    if (reader.base == FIRST_READING && !view->is_marked) view->shift = live.time - recorded->time;
    if (reader.base == WALL) page->wall_mark = now;
    cursor->mark = view->mark = now, view->is_marked = true;
    *value = recorded->time + view->shift;
    return true;
}

static inline void log_reading(struct run_log *log, struct reader reader, struct reading reading) {
    struct cursor *cursor = reader.cursor;
    if (cursor->logged >= MOST_READINGS_OF_A_SERIES) return;
    uint32_t index = cursor->logged++ % CHUNK_READINGS;
    if (!index) {
        uint32_t number = __atomic_add_fetch(&log->chunk_count, 1, __ATOMIC_SEQ_CST);
        if (number > MOST_CHUNKS) {
            cursor->logged = MOST_READINGS_OF_A_SERIES;
            return;
        }
        if (cursor->own_chunk) log->chunks[cursor->own_chunk - 1].next = number;
        log->chunks[number - 1].series = reader.series;
        cursor->own_chunk = number;
    }
    if (!cursor->own_chunk) return; /* a signal handler has come between the lines above */
    struct chunk *chunk = &log->chunks[cursor->own_chunk - 1];
    chunk->readings[index] = reading;
    chunk->used = index + 1;
}

static inline int64_t never_backwards(struct view *view, int64_t value) {
    int64_t latest = __atomic_load_n(&view->latest, __ATOMIC_SEQ_CST);
    while (value > latest && !__atomic_compare_exchange_n(&view->latest, &latest, value, false,
                                                          __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST)) {}
    return value > latest ? value : latest;
}

/* What the thread is told when the run's clock says `time`. */
static inline int64_t take_reading(struct shared_page *page, struct reader reader, int64_t time) {
    struct reading reading = {time, reader.own_waits, page->all_waits};
    struct cursor *cursor = reader.cursor;
    bool is_kept = is_logged(page, reader.identity);
    if (reader.identity.has_readings) {
        int64_t value = time + reader.view->offset;
        cursor->has_stopped = cursor->has_stopped || !is_kept || !follow(page, reader, reading, &value);
        reading.time = never_backwards(reader.view, value);
        if (!cursor->has_stopped) reader.view->offset = reading.time - time;
    }
    cursor->has_begun = true, cursor->last = reading.time;
    if (is_kept) log_reading(&page->own, reader, reading);
    return reading.time;
}
