/* Finds the line of the agent's own code at which a Python thread is, from the bytes of its frames.
 *
 * Asking the interpreter would need its lock, which changes a run. The preload library compiles this
 * file too, so every read goes through `fetch`, and large buffers stay off the stack. */
#include "frames.h"

#define MOST_TABLE (1 << 20)
#define NO_CFRAME -1
#define STRING_STATE 32
#define REFERENCE_TAGS 3
#define TYPE_NAME 24
#define SUSPENDED -1
#define IS_FUNCTION 1 /* CO_OPTIMIZED */
#define KNOWN_CODE_SLOTS 1021
#define MOST_LOCALS 256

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

int minor_version;
static pid_t thread;
static const struct layout *layout;
static uint64_t code_type;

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

struct text {
    uint64_t data, length;
    int width; /* 0 if it cannot be read */
};

static struct text text_at(uint64_t address) {
    char head[STRING_STATE + 1];
    if (!fetch(address, head, sizeof head)) return (struct text){0};
    int width = head[STRING_STATE] >> 2 & 7, is_compact = head[STRING_STATE] & 32, is_ascii = head[STRING_STATE] & 64;
    return (struct text){address + (is_ascii ? layout->ascii_data : layout->other_data), FIELD(uint64_t, head, SIZE),
                         is_compact && width <= 4 ? width : 0};
}

static bool fetch_text(uint64_t address, char *next) {
    static char points[PATH_MAX];
    struct text text = text_at(address);
    if (!text.width || text.length >= PATH_MAX / 4 || !fetch(text.data, points, text.length * text.width)) return false;
    for (uint64_t index = 0; index < text.length; index++) {
        uint32_t point = (unsigned char)points[index];
        if (text.width > 1) memcpy(&point, points + index * text.width, text.width);
        next = encode(next, point);
    }
    return *next = 0, true;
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
    for (; minor_version < 11 && next + 1 < end; next += 2) {
        offset -= next[0];
        if (minor_version == 9 && offset < 0) break;
        if (minor_version == 9 || (int8_t)next[1] != INT8_MIN) line += (int8_t)next[1];
        if (offset < 0) break;
    }
    for (; minor_version >= 11 && next < end && offset >= 0; next++) {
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

bool is_text(uint64_t string, const char *text) { return string && is_c_text(string + layout->ascii_data, text); }

bool is_in_file(uint64_t code, const char *end_of_path) {
    char end[256];
    struct text file = text_at(code ? pointer_at(code + layout->file) : 0);
    size_t length = strlen(end_of_path), size = length * file.width;
    if (!size || size > sizeof end || file.length < length || !fetch(file.data + file.length * file.width - size, end, size))
        return false;
    for (size_t index = 0; index < size; index++)
        if (end[index] != (index % file.width ? 0 : end_of_path[index / file.width])) return false;
    return true;
}

bool has_name(uint64_t code, const char *name) { return code && is_text(pointer_at(code + layout->file + 8), name); }

bool runs(uint64_t frame, const char *end_of_path, const char *function) {
    uint64_t code = code_of(frame);
    return has_name(code, function) && is_in_file(code, end_of_path);
}

uint64_t tuple_item(uint64_t tuple, int index) { return pointer_at(tuple + (minor_version >= 14 ? 32 : 24) + 8 * index); }

static uint64_t reference_at(uint64_t address) { return pointer_at(address) & ~(uint64_t)REFERENCE_TAGS; }

static int int_at(uint64_t address) {
    int value;
    return fetch(address, &value, sizeof value) ? value : 0;
}

uint64_t code_of(uint64_t frame) {
    uint64_t code = reference_at(frame + layout->code);
    return code && pointer_at(code + TYPE) == code_type ? code : 0;
}

uint64_t outer_frame(uint64_t frame) { return pointer_at(frame + layout->previous); }

uint64_t globals_of(uint64_t frame) { return pointer_at(frame + (minor_version <= 10 ? 48 : minor_version == 11 ? 8 : 24)); }

int instruction_of(uint64_t frame) { return int_at(frame + layout->instruction); }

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
    if (!value && minor_version == 10) value = moved_first_argument(frame);
    return has_type(value, "cell") ? pointer_at(value + HELD) : value;
}

uint64_t local_named(uint64_t frame, const char *name) {
    uint64_t code = layout->locals ? code_of(frame) : 0, names = code ? pointer_at(code + (minor_version >= 11 ? 96 : 72)) : 0;
    for (uint64_t index = 0, count = names ? pointer_at(names + SIZE) : 0; index < count && index < MOST_LOCALS; index++) {
        if (!is_text(tuple_item(names, index), name)) continue;
        uint64_t value = reference_at(frame + layout->locals + 8 * index);
        return has_type(value, "cell") ? pointer_at(value + HELD) : value;
    }
    return 0;
}

uint64_t frame_of(uint64_t coroutine) {
    return !coroutine ? 0 : minor_version >= 11 ? coroutine + layout->own_frame : pointer_at(coroutine + HELD);
}

/* What a suspended frame awaits is the last value on its stack. */
static uint64_t last_value(uint64_t frame) {
    uint64_t height = frame + layout->height;
    if (minor_version >= 14) return reference_at(pointer_at(height) - 8);
    uint64_t bottom = minor_version >= 11 ? frame + layout->locals : pointer_at(height - 16);
    return pointer_at(bottom + 8 * (int_at(height) - 1));
}

void read_awaits(uint64_t coroutine, struct stack *stack) {
    static uint64_t inwards[MOST_FRAMES];
    int depth = 0;
    while (depth < MOST_FRAMES) {
        if (!has_type(coroutine, "coroutine")) {
            if (has_type(coroutine, "async_generator_asend")) coroutine = pointer_at(coroutine + HELD);
            else if (!has_type(coroutine, "generator")) break;
        }
        uint64_t frame = frame_of(coroutine);
        int8_t state;
        /* A frame that has ended still points at objects, whose memory others may have by now. */
        if (!frame || !fetch((minor_version >= 11 ? coroutine : frame) + layout->state, &state, 1) || state != SUSPENDED) break;
        inwards[depth++] = frame;
        coroutine = last_value(frame);
    }
    for (stack->depth = 0; depth--;) stack->frames[stack->depth++] = inwards[depth];
}

static int line_of(uint64_t frame, uint64_t code) {
    static unsigned char table[MOST_TABLE];
    uint64_t address = pointer_at(code + layout->line_table), size = pointer_at(address + SIZE);
    if (!address || size > sizeof table || (size && !fetch(address + BYTES_DATA, table, size))) return 0;
    int64_t offset = minor_version >= 11 ? (int64_t)(pointer_at(frame + layout->instruction) - code - layout->instructions)
                                   : (int64_t)int_at(frame + layout->instruction) * (minor_version == 10 ? 2 : 1);
    return line_at(table, table + size, int_at(code + layout->first_line), offset);
}

bool is_installed(const char *file) {
    return strstr(file, "/site-packages/") || strstr(file, "/dist-packages/") || strstr(file, "/lib/python3") ||
           ends_with(file, "/replay_hooks.py");
}

enum place { IN_LIBRARY, IN_OWN_CODE, IN_HANDLE, IN_RUNNER, IN_POOL };

/* Every request passes through the same functions of a library, and reading them is most of the cost. */
static struct known_code {
    pid_t thread;
    uint64_t address, globals; /* the second shows if other code has come to lie at the address */
} library_code[KNOWN_CODE_SLOTS];

void forget_library_code(void) { memset(library_code, 0, sizeof library_code); }

/* Only a library's functions are sure to stay. A module's or a class's code is freed once it has run. */
static bool stays(uint64_t code, const char *file) {
    return int_at(code + (minor_version >= 11 ? 48 : 36)) & IS_FUNCTION && is_installed(file);
}

/* The last three are where asyncio calls a task's step, where it runs the loop, and where a pool's thread takes work. */
static enum place place_of(uint64_t frame, char file[PATH_MAX]) {
    uint64_t code = reference_at(frame + layout->code), globals = globals_of(frame);
    struct known_code *known = &library_code[code % KNOWN_CODE_SLOTS];
    if (known->address == code && known->globals == globals && known->thread == thread) return IN_LIBRARY;
    if (!code_of(frame) || !fetch_text(pointer_at(code + layout->file), file)) return IN_LIBRARY;
    if (is_own(file)) return IN_OWN_CODE;
    if (ends_with(file, "/asyncio/events.py")) return IN_HANDLE;
    if (ends_with(file, "/asyncio/runners.py")) return IN_RUNNER;
    if (ends_with(file, POOL_FILE) && has_name(code, "run") && has_type(first_argument(frame), "_WorkItem")) return IN_POOL;
    if (stays(code, file)) *known = (struct known_code){thread, code, globals};
    return IN_LIBRARY;
}

int own_line_of(uint64_t frame, char file[PATH_MAX]) {
    return place_of(frame, file) == IN_OWN_CODE ? line_of(frame, code_of(frame)) : 0;
}

int line_that_runs_loop(uint64_t frame, char file[PATH_MAX]) {
    for (int depth = 0; depth < MOST_FRAMES && (frame = outer_frame(frame)); depth++) {
        enum place place = place_of(frame, file);
        if (place == IN_OWN_CODE || place == IN_HANDLE) return own_line_of(frame, file);
    }
    return 0;
}

bool begin_reading(pid_t reader, const struct source_report *report) {
    if ((unsigned)report->version >= sizeof LAYOUTS / sizeof *LAYOUTS || !LAYOUTS[report->version].top) return false;
    thread = reader, minor_version = report->version, layout = &LAYOUTS[minor_version];
    code_type = report->code_type;
    return true;
}

uint64_t innermost_frame(uint64_t thread_state) {
    uint64_t address = pointer_at(thread_state + layout->top);
    return layout->in_cframe == NO_CFRAME ? address : pointer_at(address + layout->in_cframe);
}

int line_from(uint64_t frame, char file[PATH_MAX]) {
    static struct stack running;
    for (running.depth = 0; frame && running.depth < MOST_FRAMES; frame = outer_frame(frame)) {
        enum place place = place_of(frame, file);
        if (place == IN_OWN_CODE) return line_of(frame, code_of(frame));
        if (place == IN_POOL) return line_for_work(first_argument(frame), file);
        /* Beyond a task's first frame there is only the line that started the event loop. */
        if (place != IN_LIBRARY) return place == IN_HANDLE ? waiting_line(&running, frame, file) : 0;
        running.frames[running.depth++] = frame;
    }
    return 0;
}

bool is_program_running(uint64_t frame) {
    uint64_t outermost = 0;
    for (int depth = 0; frame && depth < MOST_FRAMES; depth++, frame = outer_frame(frame)) {
        uint64_t code = code_of(frame);
        /* Python 3.12 puts a frame of its own before each that C calls. */
        if (code && !has_name(code, "<interpreter trampoline>")) outermost = code;
    }
    return frame || has_name(outermost, "<module>") || has_name(outermost, "_run_module_as_main") ||
           has_name(outermost, "_bootstrap");
}
