/* Reports the lines of calls that their connection does not identify: those of MCP over stdio, and of gRPC. */
#include <ctype.h>
#include <stdlib.h>

#include "python.h"

#define BEFORE_ID "\"jsonrpc\":\"2.0\",\"id\":"
#define LONGEST_END 40
#define LONGEST_METHOD 512
#define MOST_SLOTS 16

static uint32_t adler32(const char *data, size_t size) {
    uint64_t low = 1, high = 0;
    for (size_t index = 0; index < size; index++) low += (unsigned char)data[index], high += low;
    return high % 65521 << 16 | low % 65521;
}

/* The SDK writes a request's id at the start from 2.0, and before that at the end. */
static long id_in(const char *message, size_t size) {
    const char *found = message + 1;
    if (strncmp(found, BEFORE_ID, strlen(BEFORE_ID))) found = strstr(message + (size > LONGEST_END ? size - LONGEST_END : 0), BEFORE_ID);
    return found && isdigit(found[strlen(BEFORE_ID)]) ? strtol(found + strlen(BEFORE_ID), NULL, 10) : -1;
}

void report_mcp_message(pid_t caller, const struct source_report *report) {
    static char message[MAX_COMMAND];
    char file[PATH_MAX];
    size_t size = report->size;
    if (size >= sizeof message || read_memory(caller, report->data, message, size) != (ssize_t)size) return;
    while (size && isspace((unsigned char)message[size - 1])) size--;
    if (!size) return;
    message[size] = 0;
    uint64_t frame = callers_frame(caller, report);
    long id = strstr(message, "\"method\"") ? id_in(message, size) : -1;
    int line = line_from(frame, file) ?: id >= 0 && id <= INT32_MAX ? line_for_mcp_request(frame, id, file) : 0;
    tell(file, line > 0 ? strlen(file) : 0, "source %c %d %d %u", report->kind, process_id(caller), line, adler32(message, size));
}

static bool read_method(uint64_t object, char method[LONGEST_METHOD]) {
    uint64_t size = has_type(object, "bytes") ? pointer_at(object + SIZE) : 0;
    if (!size || size >= LONGEST_METHOD || !fetch(object + BYTES_DATA, method, size)) return false;
    method[size] = 0;
    for (uint64_t index = 0; index < size; index++)
        if (!isgraph((unsigned char)method[index])) return false;
    return method[0] == '/';
}

/* It is an argument of the function that makes the call, or in a slot of the object that does. */
static bool find_method(uint64_t frame, char method[LONGEST_METHOD]) {
    if (read_method(local_named(frame, "method"), method)) return true;
    uint64_t callable = first_argument(frame), size = callable ? pointer_at(pointer_at(callable + TYPE) + TYPE_SIZE) : 0;
    for (uint64_t slot = 2; slot < size / 8 && slot < MOST_SLOTS; slot++)
        if (read_method(pointer_at(callable + 8 * slot), method)) return true;
    return false;
}

void report_grpc_call(pid_t caller, const struct source_report *report) {
    char file[PATH_MAX], method[LONGEST_METHOD];
    uint64_t frame = callers_frame(caller, report);
    if (!frame || !find_method(frame, method)) return;
    int line = line_from(frame, file);
    tell(file, line > 0 ? strlen(file) : 0, "source %c %d %d %s %d %d", report->kind, process_id(caller), line, method,
         caller, has_name(code_of(frame), "_blocking"));
}
