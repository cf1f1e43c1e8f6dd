/* Finds the line of the agent's own code at which a Python thread is.
 *
 * The frames are read from outside, while the thread waits for us. Inside, that would need the
 * interpreter's lock, which changes a run, or could crash it where a layout is not as we think. */
#include "frames.h"

#include <stdlib.h>

#include "files.h"

#define MOST_TABLE (1 << 20)
#define BLOCK 2048
#define BLOCK_SLOTS 61
#define NO_CFRAME -1
#define TYPE 8
#define SIZE 16
#define STRING_STATE 32
#define BYTES_DATA 32
#define REFERENCE_TAGS 3
#define TYPE_NAME 24
#define HELD 16 /* by a cell, by the awaitable of an asynchronous generator, and in 3.10 by a coroutine */
#define SUSPENDED -1
#define IS_FUNCTION 1 /* CO_OPTIMIZED */
#define KNOWN_CODE_SLOTS 1021

/* Offsets in the structures of CPython's default build, by minor version. */
static const struct layout {
    int top, in_cframe;                              /* in a thread's state */
    int previous, code, instruction;                 /* in a frame */
    int file, first_line, line_table, instructions;  /* in a code object */
    int ascii_data, other_data;                      /* in a string */
    int locals, height;                              /* in a frame; 3.9's tasks are not read */
    int own_frame, state;                            /* in a coroutine; 3.10 has the state in the frame */
} LAYOUTS[] = {
    [9] = {24, NO_CFRAME, 24, 32, 104, 104, 40, 120, 0, 48, 72, 0, 0, 0, 0},
    [10] = {24, NO_CFRAME, 24, 32, 96, 104, 40, 120, 0, 48, 72, 352, 80, 0, 108},
    [11] = {56, 8, 48, 32, 56, 112, 72, 136, 184, 48, 72, 72, 64, 80, 75},
    [12] = {56, 0, 8, 0, 56, 112, 68, 136, 192, 40, 56, 72, 64, 72, 67},
    [13] = {72, NO_CFRAME, 8, 0, 56, 112, 68, 136, 200, 40, 56, 72, 64, 72, 67},
    [14] = {72, NO_CFRAME, 8, 0, 56, 112, 68, 136, 208, 40, 56, 80, 64, 72, 67},
};

#define FIELD(type, object, offset) ({ type value; memcpy(&value, (object) + (offset), sizeof value); value; })

static pid_t thread;
static const struct layout *layout;
static int version;
static uint64_t code_type;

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

uint64_t pointer_at(uint64_t address) {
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
static int64_t line_at(const unsigned char *next, const unsigned char *end, int64_t line, int64_t offset) {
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

static bool ends_with(const char *text, const char *end) {
    return strlen(text) >= strlen(end) && !strcmp(text + strlen(text) - strlen(end), end);
}

bool is_c_text(uint64_t address, const char *text) {
    char found[64];
    return fetch(address, found, strlen(text) + 1) && !memcmp(found, text, strlen(text) + 1);
}

bool has_type(uint64_t object, const char *name) {
    return object && is_c_text(pointer_at(pointer_at(object + TYPE) + TYPE_NAME), name);
}

bool is_in_file(uint64_t code, const char *end_of_path) {
    char file[PATH_MAX];
    return code && fetch_text(pointer_at(code + layout->file), file) && ends_with(file, end_of_path);
}

bool is_named(uint64_t code, const char *name) {
    uint64_t text = code ? pointer_at(code + layout->file + 8) : 0;
    return text && is_c_text(text + layout->ascii_data, name);
}

static uint64_t reference_at(uint64_t address) { return pointer_at(address) & ~(uint64_t)REFERENCE_TAGS; }

static int int_at(uint64_t address) {
    int value;
    return fetch(address, &value, sizeof value) ? value : 0;
}

uint64_t code_of(uint64_t frame) {
    uint64_t code = reference_at(frame + layout->code);
    return code && pointer_at(code + TYPE) == code_type ? code : 0;
}

static uint64_t caller_of(uint64_t frame) { return pointer_at(frame + layout->previous); }

/* Python 3.10 moves an argument that an inner function uses to a cell behind the locals. */
static uint64_t moved_first_argument(uint64_t frame) {
    enum { LOCAL_COUNT = 28, CELL_NAMES = 88, ARGUMENTS_OF_CELLS = 96, MOST_CELLS = 256 };
    uint64_t code = code_of(frame), arguments = code ? pointer_at(code + ARGUMENTS_OF_CELLS) : 0;
    uint64_t cells = arguments ? pointer_at(pointer_at(code + CELL_NAMES) + SIZE) : 0;
    for (uint64_t cell = 0; cell < cells && cell < MOST_CELLS; cell++)
        if (!pointer_at(arguments + 8 * cell))
            return pointer_at(frame + layout->locals + 8 * (int_at(code + LOCAL_COUNT) + cell));
    return 0;
}

uint64_t first_argument(uint64_t frame) {
    uint64_t value = layout->locals ? reference_at(frame + layout->locals) : 0;
    if (!value && version == 10) value = moved_first_argument(frame);
    return has_type(value, "cell") ? pointer_at(value + HELD) : value;
}

uint64_t frame_of(uint64_t coroutine) {
    return !coroutine ? 0 : version >= 11 ? coroutine + layout->own_frame : pointer_at(coroutine + HELD);
}

/* What a suspended frame awaits is the last value on its stack. */
static uint64_t last_value(uint64_t frame) {
    uint64_t height = frame + layout->height;
    if (version >= 14) return reference_at(pointer_at(height) - 8);
    uint64_t bottom = version >= 11 ? frame + layout->locals : pointer_at(height - 16);
    return pointer_at(bottom + 8 * (int_at(height) - 1));
}

void read_awaits(uint64_t coroutine, struct stack *stack) {
    uint64_t inwards[MOST_FRAMES];
    int depth = 0;
    while (depth < MOST_FRAMES) {
        if (!has_type(coroutine, "coroutine")) {
            if (has_type(coroutine, "async_generator_asend")) coroutine = pointer_at(coroutine + HELD);
            else if (!has_type(coroutine, "generator")) break;
        }
        uint64_t frame = frame_of(coroutine);
        int8_t state;
        /* A frame that has ended still points at objects, whose memory others may have by now. */
        if (!frame || !fetch((version >= 11 ? coroutine : frame) + layout->state, &state, 1) || state != SUSPENDED) break;
        inwards[depth++] = frame;
        coroutine = last_value(frame);
    }
    for (stack->depth = 0; depth--;) stack->frames[stack->depth++] = inwards[depth];
}

static int line_of(uint64_t frame, uint64_t code) {
    static unsigned char table[MOST_TABLE];
    uint64_t address = pointer_at(code + layout->line_table), size = pointer_at(address + SIZE);
    if (!address || size > sizeof table || (size && !fetch(address + BYTES_DATA, table, size))) return 0;
    int64_t offset = version >= 11 ? (int64_t)(pointer_at(frame + layout->instruction) - code - layout->instructions)
                                   : (int64_t)int_at(frame + layout->instruction) * (version == 10 ? 2 : 1);
    return line_at(table, table + size, int_at(code + layout->first_line), offset);
}

static bool is_installed(const char *file) {
    return strstr(file, "/site-packages/") || strstr(file, "/dist-packages/") || strstr(file, "/lib/python3") ||
           ends_with(file, "/replay_hooks.py");
}

/* It resolves a path that leads into the project by a link. `own_path` in sandbox/guest/own_code.py has the same rule. */
static bool is_own(char file[PATH_MAX]) {
    char real[PATH_MAX];
    if (!is_within(file, workspace)) {
        if (*file != '/' || is_installed(file) || !realpath(file, real) || !is_within(real, workspace)) return false;
        strcpy(file, real);
    }
    return !is_installed(file + strlen(workspace));
}

enum place { IN_LIBRARY, IN_OWN_CODE, IN_HANDLE, IN_RUNNER };

/* Every request passes through the same functions of a library, and reading them is most of the cost. */
static struct known_code {
    pid_t thread;
    uint64_t address;
} library_code[KNOWN_CODE_SLOTS];

void forget_library_code(void) { memset(library_code, 0, sizeof library_code); }

/* Only a library's functions are sure to stay. A module's or a class's code is freed once it has run. */
static bool stays(uint64_t code, const char *file) {
    return int_at(code + (version >= 11 ? 48 : 36)) & IS_FUNCTION && is_installed(file);
}

/* The last two are where asyncio calls a task's step, and where it runs the loop. */
static enum place place_of(uint64_t frame, char file[PATH_MAX]) {
    uint64_t code = reference_at(frame + layout->code);
    struct known_code *known = &library_code[code % KNOWN_CODE_SLOTS];
    if (known->address == code && known->thread == thread) return IN_LIBRARY;
    if (!code_of(frame) || !fetch_text(pointer_at(code + layout->file), file)) return IN_LIBRARY;
    if (is_own(file)) return IN_OWN_CODE;
    if (ends_with(file, "/asyncio/events.py")) return IN_HANDLE;
    if (ends_with(file, "/asyncio/runners.py")) return IN_RUNNER;
    if (stays(code, file)) *known = (struct known_code){thread, code};
    return IN_LIBRARY;
}

int own_line_of(uint64_t frame, char file[PATH_MAX]) {
    return place_of(frame, file) == IN_OWN_CODE ? line_of(frame, code_of(frame)) : 0;
}

int line_that_runs_loop(uint64_t frame, char file[PATH_MAX]) {
    for (int depth = 0; depth < MOST_FRAMES && (frame = caller_of(frame)); depth++) {
        enum place place = place_of(frame, file);
        if (place == IN_OWN_CODE || place == IN_HANDLE) return own_line_of(frame, file);
    }
    return 0;
}

/* Every reading begins here. */
static uint64_t innermost_frame(pid_t caller, const struct source_report *report) {
    if ((unsigned)report->version >= sizeof LAYOUTS / sizeof *LAYOUTS || !LAYOUTS[report->version].top) return 0;
    thread = caller, version = report->version, layout = &LAYOUTS[version];
    code_type = report->code_type;
    for (int slot = 0; slot < BLOCK_SLOTS; slot++) blocks[slot].address = 0;
    uint64_t address = pointer_at(report->thread_state + layout->top);
    return layout->in_cframe == NO_CFRAME ? address : pointer_at(address + layout->in_cframe);
}

int own_line(pid_t caller, const struct source_report *report, char file[PATH_MAX]) {
    struct stack running = {0};
    for (uint64_t frame = innermost_frame(caller, report); frame && running.depth < MOST_FRAMES; frame = caller_of(frame)) {
        enum place place = place_of(frame, file);
        if (place == IN_OWN_CODE) return own_line_of(frame, file);
        /* Beyond a task's first frame there is only the line that started the event loop. */
        if (place != IN_LIBRARY) return place == IN_HANDLE ? waiting_line(report, &running, frame, file) : 0;
        running.frames[running.depth++] = frame;
    }
    return 0;
}

bool is_program_running(pid_t caller, const struct source_report *report) {
    uint64_t frame = innermost_frame(caller, report), outermost = 0;
    for (int depth = 0; frame && depth < MOST_FRAMES; depth++, frame = caller_of(frame)) {
        uint64_t code = code_of(frame);
        /* Python 3.12 puts a frame of its own before each that C calls. */
        if (code && !is_named(code, "<interpreter trampoline>")) outermost = code;
    }
    return frame || is_named(outermost, "<module>") || is_named(outermost, "_run_module_as_main") ||
           is_named(outermost, "_bootstrap");
}
