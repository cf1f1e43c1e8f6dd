/* In a recording, leaves the line that is about to connect or send on the shared page, so that the agent waits for no other process. */
#include <sys/syscall.h>

#include "../init/frames.h"
#include "python.h"
#include "sends.h"

static bool is_busy, has_met_new_file;

/* A file that the init has yet to judge ends the search, and the init then makes that search itself. */
bool is_own(char file[PATH_MAX]) {
    const uint64_t *slot = slot_of_file(&shared()->sends, hash_of_file(file));
    if (!slot || !*slot) return has_met_new_file = true;
    return *slot & 1;
}

static int claim_slot(struct send_log *log) {
    for (int slot = 0; slot < SEND_SLOTS; slot++)
        if (__atomic_compare_exchange_n(&log->states[slot], &(uint8_t){FREE_SLOT}, BEING_WRITTEN, false, __ATOMIC_ACQUIRE,
                                        __ATOMIC_RELAXED))
            return slot;
    return -1;
}

static bool log_line(uint64_t frame, uint32_t connection) {
    static char file[PATH_MAX];
    struct shared_page *page = shared();
    has_met_new_file = false;
    int line = line_from(frame, file), slot;
    if (line <= 0 || has_met_new_file || strlen(file) >= sizeof page->sends.sends->file || (slot = claim_slot(&page->sends)) < 0)
        return false;
    struct send *send = &page->sends.sends[slot];
    send->at = real_time(CLOCK_MONOTONIC), send->thread = raw_syscall(SYS_gettid, 0, 0, 0, 0, 0, 0);
    send->connection = connection, send->line = line;
    send->context = running_context(&page->threads[send->thread % THREAD_SLOTS], fetch);
    send->is_new_sender = connection && is_sender_wanted(page, send->thread) &&
                          change_sender(page, (struct sender){connection, send->thread, send->context});
    strcpy(send->file, file);
    __atomic_store_n(&page->sends.states[slot], WRITTEN, __ATOMIC_RELEASE);
    return true;
}

static bool log_own_line(uint32_t connection) {
    /* The reader of frames keeps its state in statics. */
    if (!shared()->sends.is_read || __atomic_exchange_n(&is_busy, true, __ATOMIC_ACQUIRE)) return false;
    int saved = errno;
    uint64_t frame = begin_own_reading();
    bool is_logged = frame && log_line(frame, connection);
    if (frame) end_own_reading();
    errno = saved;
    __atomic_store_n(&is_busy, false, __ATOMIC_RELEASE);
    return is_logged;
}

bool log_connect(void) { return log_own_line(0); }

bool log_send(int descriptor) {
    uint32_t connection = shared()->sends.is_read ? connection_at(descriptor) : 0;
    return connection && log_own_line(connection);
}
