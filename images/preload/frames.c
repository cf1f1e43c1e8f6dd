/* The init's reader of frames, compiled for use inside the agent. own_memory.c says how that is safe. */
#include "../init/frames.c"
#include "../init/tasks.c"

/* These searches read other threads' objects, which may go at any moment. With no line found, the init is asked. */
int line_for_work(uint64_t item, char file[PATH_MAX]) { return (void)item, (void)file, 0; }

int line_of_reader(uint64_t task, const struct stack *stack, int links) { return (void)task, (void)stack, (void)links, 0; }

uint64_t frame_that_completes(uint64_t future) { return (void)future, 0; }
