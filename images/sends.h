/* What the init and the preload library must work out alike when a Python thread sends. */
#pragma once
#include "shared_page.h"

#define FILE_PROBES 8

static inline uint64_t hash_of_file(const char *file) {
    uint64_t hash = EMPTY_TEXT_HASH;
    while (*file) hash = hash_byte(hash, *file++);
    return hash << 2 | 2;
}

/* The file's slot, an empty one for it, or NULL. */
static inline uint64_t *slot_of_file(struct send_log *log, uint64_t hash) {
    for (int probe = 0; probe < FILE_PROBES; probe++) {
        uint64_t *slot = &log->files[((hash >> 32) + probe) % FILE_SLOTS];
        if (!*slot || (*slot & ~1ul) == hash) return slot;
    }
    return NULL;
}

/* A task that starts eagerly, as aiohttp's writer of a body does, takes its first step as part of its parent. */
static inline uint64_t running_context(const struct known_thread *thread, bool (*read)(uint64_t, void *, size_t)) {
    uint64_t address;
    struct python_context own, outer;
    if (!thread->context_at || !read(thread->context_at, &address, sizeof address)) return 0;
    bool is_nested = address && read(address, &own, sizeof own) && own.outer && own.outer != thread->loop_context &&
                     read(own.outer, &outer, sizeof outer) && outer.is_entered;
    return is_nested ? own.outer : address;
}

/* Nothing is told of an agent that does all on its main thread, outside any task. */
static inline bool is_sender_wanted(const struct shared_page *page, uint32_t thread) {
    return page->thread_numbers[thread % THREAD_SLOTS] || page->sends.has_worker_sent ||
           page->threads[thread % THREAD_SLOTS].context_at;
}

/* Notes who sends on a connection. False if the runner has been told so already. */
static inline bool change_sender(struct shared_page *page, struct sender now) {
    struct sender *last = &page->sends.senders[now.connection % SENDER_SLOTS];
    if (last->connection == now.connection && last->thread == now.thread && last->context == now.context) return false;
    if (page->thread_numbers[now.thread % THREAD_SLOTS]) page->sends.has_worker_sent = true;
    return *last = now, true;
}
