/* Reports what the agent writes. In a recording it also passes that on to the caller. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "streams.h"

#define CHUNK 65536
#define SLOW_READER_WAIT_MS 200
/* More than any pipe holds by default, so that an endless writer cannot keep us draining. */
#define MOST_DRAINED (1 << 20)

/* What the caller has not taken yet. */
struct queue {
    int destination;
    bool is_file, has_failed;
    char *data;
    size_t size, sent;
};

static struct output {
    int source, stream;
    long long size, limit;
    struct queue *queue;
} outputs[OUTPUTS] = {{.source = -1}, {.source = -1}, {.source = -1}};
static struct queue queues[OUTPUTS] = {{.destination = -1}, {.destination = -1}, {.destination = -1}};

static bool is_waiting(const struct queue *queue) { return queue && queue->sent < queue->size; }

static bool are_one_file(int first, int second) {
    struct stat one, other;
    return !fstat(first, &one) && !fstat(second, &other) && one.st_dev == other.st_dev &&
           one.st_ino == other.st_ino;
}

void add_output(int index, int source, int stream, int destination) {
    struct stat status;
    struct queue *queue = destination < 0 ? NULL : &queues[index];
    /* After `2>&1` one queue keeps the two streams in order. */
    if (queue && index == 2 && are_one_file(queues[1].destination, destination)) queue = &queues[1];
    else if (queue)
        *queue = (struct queue){.destination = destination,
                                .is_file = !fstat(destination, &status) && S_ISREG(status.st_mode)};
    fcntl(source, F_SETFL, O_NONBLOCK);
    outputs[index] = (struct output){source, stream, 0, LLONG_MAX, queue};
}

static void close_output(struct output *output) {
    if (output->source < 0) return;
    if (output == &outputs[TERMINAL_OUTPUT]) hang_up_terminal();
    else close(output->source);
    output->source = -1;
}

static void enqueue(struct queue *queue, const char *data, size_t size) {
    if (queue->sent) memmove(queue->data, queue->data + queue->sent, queue->size - queue->sent);
    queue->size -= queue->sent, queue->sent = 0;
    queue->data = realloc(queue->data, queue->size + size + 1);
    if (!queue->data) die("holding the agent's output");
    memcpy(queue->data + queue->size, data, size);
    queue->size += size;
}

static size_t pump(struct output *output) {
    static char buffer[CHUNK];
    if (output->source < 0) return 0;
    ssize_t got = read(output->source, buffer, sizeof buffer);
    if (got == 0 || (got < 0 && errno != EAGAIN && errno != EINTR)) close_output(output);
    if (got <= 0) return 0;
    if (!is_passing) tell(buffer, got, "output %d", output->stream);
    bool is_terminal = output == &outputs[TERMINAL_OUTPUT];
    if (output->queue) enqueue(output->queue, buffer, is_terminal ? adapt_output(buffer, got) : (size_t)got);
    output->size += got;
    if (output->size >= output->limit) close_output(output);
    return got;
}

static void drain(struct output *output) {
    for (size_t total = 0, got = 1; got && total < MOST_DRAINED; total += got) got = pump(output);
}

/* The agent's next write then fails, as it would have without us. */
static void lose_reader(struct queue *queue) {
    for (struct output *output = outputs; output < outputs + OUTPUTS; output++) {
        if (output->queue != queue || output->source < 0) continue;
        drain(output);
        close_output(output);
        if (!is_passing) tell(NULL, 0, "output-closed %d", output->stream);
    }
    queue->size = queue->sent = 0;
}

/* As on a full disk. A closed pipe would kill the agent, which that error does not. */
static void drop_queue(struct queue *queue) {
    if (!queue->has_failed && !is_passing) tell(NULL, 0, "output-failed %d", errno);
    queue->size = queue->sent = 0, queue->has_failed = true;
}

/* The caller's descriptor is shared, so we may not make it non-blocking. A pipe that polls as
 * writable takes PIPE_BUF bytes at once. */
static void send_queue(struct queue *queue, int timeout) {
    while (is_waiting(queue) && poll(&(struct pollfd){queue->destination, POLLOUT, 0}, 1, timeout) > 0) {
        size_t size = queue->size - queue->sent;
        ssize_t sent = write(queue->destination, queue->data + queue->sent,
                             queue->is_file || size < PIPE_BUF ? size : PIPE_BUF);
        if (sent >= 0) queue->sent += sent;
        else if (errno == EPIPE || errno == EIO || errno == ECONNRESET) lose_reader(queue);
        else if (errno != EAGAIN && errno != EINTR) drop_queue(queue);
        else if (!timeout) return;
    }
}

void limit_output(int stream, long long size) {
    for (struct output *output = outputs; output < outputs + OUTPUTS; output++)
        if (output->stream == stream && (output->limit = size) <= output->size) close_output(output);
}

void output_sources(struct pollfd sources[2 * OUTPUTS]) {
    for (int index = 0; index < OUTPUTS; index++) {
        const struct output *output = &outputs[index];
        bool is_held_up = is_waiting(output->queue);
        bool is_used = output->queue && (is_held_up || output->source >= 0);
        sources[index] = (struct pollfd){is_held_up ? -1 : output->source, POLLIN, 0};
        sources[OUTPUTS + index] =
            (struct pollfd){is_used ? output->queue->destination : -1, is_held_up ? POLLOUT : 0, 0};
    }
}

void on_output_sources(const struct pollfd sources[2 * OUTPUTS]) {
    for (int index = 0; index < OUTPUTS; index++) {
        struct output *output = &outputs[index];
        if (sources[index].revents) pump(output);
        if (sources[OUTPUTS + index].revents & ~POLLOUT) lose_reader(output->queue);
        send_queue(output->queue, 0);
    }
}

void drain_output(void) {
    for (struct output *output = outputs; output < outputs + OUTPUTS; output++) {
        drain(output);
        send_queue(output->queue, 0);
    }
}

/* All that was written to one stream is queued before the other is written to. */
void before_write(int descriptor) {
    static int last_descriptor;
    struct queue *queue = &queues[1];
    size_t size_before = queue->size - queue->sent;
    bool is_switch = outputs[1].queue && outputs[1].queue == outputs[2].queue && descriptor != last_descriptor;
    last_descriptor = descriptor;
    for (struct output *output = outputs; output < outputs + OUTPUTS; output++)
        if (output->limit != LLONG_MAX || (is_switch && output->queue == queue)) drain(output);
    /* No full pipe holds back a writer that switches, so we do. Not for long: it gets no signal meanwhile. */
    bool is_far_ahead = size_before > MOST_DRAINED && queue->size - queue->sent > size_before;
    send_queue(queue, is_far_ahead ? SLOW_READER_WAIT_MS : 0);
}

void flush_terminal(void) {
    drain_output();
    send_queue(&queues[TERMINAL_OUTPUT], -1);
}

void flush_output(void) {
    drain_output();
    for (struct queue *queue = queues; queue < queues + OUTPUTS; queue++) send_queue(queue, -1);
}

void close_outputs(void) {
    for (struct output *output = outputs; output < outputs + OUTPUTS; output++)
        close_output(output), output->limit = LLONG_MAX, output->stream = 0;
}

/* Whoever reads the caller's pipe waits until its last writer has gone. */
void release_unused_destinations(void) {
    static bool is_released[OUTPUTS];
    for (int index = 1; index < OUTPUTS; index++) {
        bool is_used = false;
        for (const struct output *output = outputs; output < outputs + OUTPUTS; output++)
            is_used |= output->queue && output->queue->destination == index &&
                       (output->source >= 0 || is_waiting(output->queue));
        if (is_used || is_released[index]) continue;
        int nothing = open("/dev/null", O_WRONLY | O_CLOEXEC);
        dup2(nothing, index), close(nothing);
        is_released[index] = true;
    }
}
