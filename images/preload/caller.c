/* Tells the init which asyncio task is connecting.
 *
 * Equal concurrent requests are told apart by who made them. The order of their connections is not
 * enough: aiohttp wakes the tasks that wait for one DNS lookup in the order of their addresses. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include "preload.h"

/* Python's stable ABI. Each is NULL in a process that is not Python. */
#define PYTHON __attribute__((weak, visibility("default")))
PYTHON void *PyGILState_GetThisThreadState(void);
PYTHON int PyGILState_Ensure(void);
PYTHON void PyGILState_Release(int);
PYTHON int Py_IsInitialized(void);
PYTHON void *PySys_GetObject(const char *);
PYTHON void *PyDict_GetItemString(void *, const char *);
PYTHON void *PyObject_CallMethod(void *, const char *, const char *, ...);
PYTHON const char *PyUnicode_AsUTF8AndSize(void *, long *);
PYTHON void *PyErr_Occurred(void);
PYTHON void PyErr_Clear(void);
PYTHON void Py_DecRef(void *);

/* The N of "Task-N", which counts tasks in the order in which they were made; or 0. */
static uint32_t current_task(void) {
    if (!PyUnicode_AsUTF8AndSize || !Py_IsInitialized() || !PyGILState_GetThisThreadState()) return 0;
    uint32_t number = 0;
    int state = PyGILState_Ensure();
    void *modules = PyErr_Occurred() ? NULL : PySys_GetObject("modules");
    void *asyncio = modules ? PyDict_GetItemString(modules, "asyncio") : NULL;
    if (asyncio) {
        void *task = PyObject_CallMethod(asyncio, "current_task", NULL);
        void *name = task ? PyObject_CallMethod(task, "get_name", NULL) : NULL;
        const char *text = name ? PyUnicode_AsUTF8AndSize(name, NULL) : NULL;
        if (text && !strncmp(text, "Task-", 5)) number = atoi(text + 5);
        PyErr_Clear();
        Py_DecRef(name), Py_DecRef(task);
    }
    PyGILState_Release(state);
    return number;
}

EXPORT int connect(int descriptor, __CONST_SOCKADDR_ARG address, socklen_t size) {
    long slot = raw_syscall(SYS_gettid, 0, 0, 0, 0, 0, 0) % THREAD_SLOTS;
    /* An event loop's sockets never block, and other callers need not wait for the interpreter. */
    bool may_be_a_task = raw_syscall(SYS_fcntl, descriptor, F_GETFL, 0, 0, 0, 0) & O_NONBLOCK;
    shared()->tasks[slot] = may_be_a_task ? current_task() : 0;
    return REAL(connect)(descriptor, address, size);
}
