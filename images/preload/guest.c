/* Runs our own Python code, the guest, in a replayed agent: a debugger, or a counter of lines.
 *
 * The runner gives its source as Python is about to run the agent's, so it needs no variable and no
 * file. A recording has no guest. */
#include <stdlib.h>
#include <string.h>

#include "python.h"

#define LONGEST_ANSWER (1 << 18)
#define OLDEST_PYTHON 9
#define FILE_INPUT 257
#define ONE_ARGUMENT 8

struct method {
    const char *name;
    void *(*call)(void *, void *);
    int flags;
    const char *description;
};

__thread enum aside aside;

static void *guest;
static enum source_kind awaited;

static long ask(const char *text, size_t size, int descriptor, char *answer, size_t room) {
    struct question question = {(uintptr_t)text, size, (uintptr_t)answer, room, descriptor};
    return ask_init(ASK_RUNNER, &question, sizeof question);
}

static void *ask_runner(void *module, void *bytes) {
    char *text;
    long size;
    (void)module;
    if (PyBytes_AsStringAndSize(bytes, &text, &size)) return NULL;
    char *answer = malloc(LONGEST_ANSWER);
    void *state = PyEval_SaveThread();
    size = answer ? ask(text, size, -1, answer, LONGEST_ANSWER) : 0;
    PyEval_RestoreThread(state);
    void *result = PyBytes_FromStringAndSize(answer, size > 0 ? size : 0);
    return free(answer), result;
}

static void *tell_runner(void *module, void *bytes) {
    char *text;
    long size;
    (void)module;
    if (PyBytes_AsStringAndSize(bytes, &text, &size)) return NULL;
    ask(text, size, NEEDS_NO_ANSWER, NULL, 0);
    return Py_BuildValue("");
}

static void *set_aside(void *module, void *number) {
    enum aside before = aside;
    (void)module;
    aside = PyLong_AsLong(number);
    return PyLong_FromLong(before);
}

static void *await_step(void *module, void *letter) {
    (void)module;
    return PyLong_FromLong(awaited = PyLong_AsLong(letter));
}

static void start_guest(void) {
    static const struct method METHODS[] = {
        {"ask_runner", ask_runner, ONE_ARGUMENT, NULL}, {"tell_runner", tell_runner, ONE_ARGUMENT, NULL},
        {"set_aside", set_aside, ONE_ARGUMENT, NULL},   {"await_step", await_step, ONE_ARGUMENT, NULL},
    };
    static char source[LONGEST_ANSWER + 1];
    guest = Py_BuildValue("{ss}", "__name__", "replay_guest");
    if (!guest || ask("guest", strlen("guest"), -1, source, LONGEST_ANSWER) <= 0) return;
    for (const struct method *method = METHODS; method < METHODS + sizeof METHODS / sizeof *METHODS; method++)
        PyDict_SetItemString(guest, method->name, PyCFunction_NewEx(method, NULL, NULL));
    aside = IN_DEBUGGER;
    void *result = PyRun_StringFlags(source, FILE_INPUT, guest, guest, NULL);
    if (result) Py_DecRef(result);
    else PyErr_Print();
    aside = NOT_ASIDE;
}

static int on_audit(const char *event, void *arguments, void *state) {
    (void)arguments, (void)state;
    if (!guest && !strncmp(event, "cpython.run_", strlen("cpython.run_"))) start_guest();
    return 0;
}

void prepare_guest(void) {
    if (python_version >= OLDEST_PYTHON && shared()->has_guest) PySys_AddAuditHook(on_audit, NULL);
}

void note_debuggers_request(int descriptor) { ask("debugger sends", strlen("debugger sends"), descriptor, NULL, 0); }

void offer_stop(enum source_kind kind, int descriptor) {
    char answer[1];
    if (kind != awaited || aside || !PyGILState_GetThisThreadState()) return;
    const char *verb = kind == SENDS ? "sent" : "output";
    if (ask(verb, strlen(verb), descriptor, answer, sizeof answer) <= 0) return;
    int saved = errno, state = PyGILState_Ensure();
    void *result = PyObject_CallFunction(PyDict_GetItemString(guest, "arrive"), NULL);
    if (result) Py_DecRef(result);
    else PyErr_Clear();
    PyGILState_Release(state);
    errno = saved;
}
