/* Finds the line of the agent's own code at which a Python thread is.
 *
 * The frames are read from outside, while the thread waits for us. Inside, that would need the
 * interpreter's lock, which changes a run, or could crash it where a layout is not as we think. */
#include "files.h"
#include "python.h"

#define MOST_FRAMES 256
#define MOST_TABLE (1 << 20)
#define BLOCK 2048
#define BLOCK_SLOTS 16
#define NO_CFRAME -1
#define TYPE 8
#define SIZE 16
#define STRING_STATE 32
#define BYTES_DATA 32
#define REFERENCE_TAGS 3

/* Offsets in the structures of CPython's default build, by minor version. */
static const struct layout {
    int top, in_cframe;                              /* in a thread's state */
    int previous, code, instruction;                 /* in a frame */
    int file, first_line, line_table, instructions;  /* in a code object */
    int ascii_data, other_data;                      /* in a string */
} LAYOUTS[] = {
    [9] = {24, NO_CFRAME, 24, 32, 104, 104, 40, 120, 0, 48, 72},
    [10] = {24, NO_CFRAME, 24, 32, 96, 104, 40, 120, 0, 48, 72},
    [11] = {56, 8, 48, 32, 56, 112, 72, 136, 184, 48, 72},
    [12] = {56, 0, 8, 0, 56, 112, 68, 136, 192, 40, 56},
    [13] = {72, NO_CFRAME, 8, 0, 56, 112, 68, 136, 200, 40, 56},
    [14] = {72, NO_CFRAME, 8, 0, 56, 112, 68, 136, 208, 40, 56},
};

#define FIELD(type, object, offset) ({ type value; memcpy(&value, (object) + (offset), sizeof value); value; })

static pid_t thread;
static const struct layout *layout;

/* Each read of the agent's memory is a system call, and a stack's frames lie side by side. */
static struct block {
    uint64_t address;
    char data[BLOCK];
} blocks[BLOCK_SLOTS];

static bool fetch(uint64_t address, void *buffer, size_t size) {
    uint64_t start = address - address % BLOCK;
    struct block *block = &blocks[start / BLOCK % BLOCK_SLOTS];
    if (!start) return false;
    if (address - start + size > BLOCK) return read_memory(thread, address, buffer, size) == (ssize_t)size;
    if (block->address != start) block->address = read_memory(thread, start, block->data, BLOCK) == BLOCK ? start : 0;
    return block->address && memcpy(buffer, block->data + (address - start), size);
}

static uint64_t pointer_at(uint64_t address) {
    uint64_t value;
    return fetch(address, &value, sizeof value) ? value : 0;
}

static char *encode(char *next, uint32_t point) {
    /* Python holds a byte of a name that is not UTF-8 as a lone surrogate. */
    if (point < 0x80 || (point >= 0xdc80 && point <= 0xdcff)) return *next = point, next + 1;
    int more = point < 0x800 ? 1 : point < 0x10000 ? 2 : 3;
    *next++ = 0xff80 >> more | point >> 6 * more;
    while (more--) *next++ = 0x80 | (point >> 6 * more & 0x3f);
    return next;
}

static bool fetch_text(uint64_t address, char text[PATH_MAX]) {
    char head[STRING_STATE + 1], points[PATH_MAX];
    if (!fetch(address, head, sizeof head)) return false;
    uint64_t length = FIELD(uint64_t, head, SIZE);
    int width = head[STRING_STATE] >> 2 & 7, is_compact = head[STRING_STATE] & 32, is_ascii = head[STRING_STATE] & 64;
    if (!is_compact || !width || width > 4 || length >= PATH_MAX / 4 ||
        !fetch(address + (is_ascii ? layout->ascii_data : layout->other_data), points, length * width))
        return false;
    for (uint64_t index = 0; index < length; index++) {
        uint32_t point = 0;
        memcpy(&point, points + index * width, width);
        text = encode(text, point);
    }
    return *text = 0, true;
}

static int signed_number(const unsigned char *next, const unsigned char *end) {
    unsigned value = 0;
    for (int shift = 0; next < end && shift < 30; shift += 6) {
        value |= (*next & 63u) << shift;
        if (!(*next++ & 64)) break;
    }
    return value & 1 ? -(int)(value >> 1) : (int)(value >> 1);
}

/* `offset` is the instruction's, in bytes. The table has had three formats. */
static int64_t line_at(int version, const unsigned char *next, const unsigned char *end, int64_t line, int64_t offset) {
    for (; version < 11 && next + 1 < end; next += 2) {
        offset -= next[0];
        if (version == 9 && offset < 0) break;
        if (version == 9 || (int8_t)next[1] != INT8_MIN) line += (int8_t)next[1];
        if (offset < 0) break;
    }
    for (; version >= 11 && next < end && offset >= 0; next++) {
        if (!(*next & 128)) continue;
        int form = *next >> 3 & 15;
        line += form == 13 || form == 14 ? signed_number(next + 1, end) : form == 11 || form == 12 ? form - 10 : 0;
        offset -= 2 * ((*next & 7) + 1);
    }
    return line;
}

static int line_of(int version, const char *frame, const char *code, uint64_t code_address) {
    static unsigned char table[MOST_TABLE];
    uint64_t address = FIELD(uint64_t, code, layout->line_table), size = pointer_at(address + SIZE);
    if (size > sizeof table || (size && !fetch(address + BYTES_DATA, table, size))) return 0;
    int64_t offset = version >= 11
        ? (int64_t)(FIELD(uint64_t, frame, layout->instruction) - code_address - layout->instructions)
        : (int64_t)FIELD(int, frame, layout->instruction) * (version == 10 ? 2 : 1);
    return line_at(version, table, table + size, FIELD(int, code, layout->first_line), offset);
}

static bool ends_with(const char *text, const char *end) {
    return strlen(text) >= strlen(end) && !strcmp(text + strlen(text) - strlen(end), end);
}

/* `is_own` in sandbox/guest/own_code.py has the same rule. */
static bool is_own(const char *file) {
    if (!is_within(file, workspace)) return false;
    file += strlen(workspace);
    return !strstr(file, "/site-packages/") && !strstr(file, "/dist-packages/") && !strstr(file, "/lib/python3") &&
           !ends_with(file, "/replay_hooks.py");
}

int own_line(pid_t caller, const struct source_report *report, char file[PATH_MAX]) {
    unsigned version = report->version;
    if (version >= sizeof LAYOUTS / sizeof *LAYOUTS || !LAYOUTS[version].top) return 0;
    thread = caller, layout = &LAYOUTS[version];
    for (int slot = 0; slot < BLOCK_SLOTS; slot++) blocks[slot].address = 0;
    uint64_t address = pointer_at(report->thread_state + layout->top), last_file = 0;
    if (layout->in_cframe != NO_CFRAME) address = pointer_at(address + layout->in_cframe);
    char frame[112], code[144];
    for (int depth = 0; depth < MOST_FRAMES && fetch(address, frame, layout->instruction + 8); depth++) {
        uint64_t code_address = FIELD(uint64_t, frame, layout->code) & ~(uint64_t)REFERENCE_TAGS;
        address = FIELD(uint64_t, frame, layout->previous);
        if (!fetch(code_address, code, layout->line_table + 8) || FIELD(uint64_t, code, TYPE) != report->code_type)
            continue;
        uint64_t name = FIELD(uint64_t, code, layout->file);
        if (name == last_file || !fetch_text(last_file = name, file)) continue;
        if (is_own(file)) return line_of(version, frame, code, code_address);
        /* Beyond a task's first frame there is only the line that started the event loop. */
        if (ends_with(file, "/asyncio/events.py") || ends_with(file, "/asyncio/runners.py")) break;
    }
    return 0;
}
