/* The part of Python's public interface that we use. Each is NULL in a process that is not Python. */
#pragma once
#include "network.h"

#define PYTHON __attribute__((weak, visibility("default")))
PYTHON extern char PyCode_Type[];
PYTHON const char *Py_GetVersion(void);
PYTHON int Py_IsInitialized(void);
PYTHON void Py_DecRef(void *);
PYTHON void *PyGILState_GetThisThreadState(void);
PYTHON int PyGILState_Ensure(void);
PYTHON void PyGILState_Release(int);
PYTHON void *PyEval_SaveThread(void);
PYTHON void PyEval_RestoreThread(void *);
PYTHON void *PySys_GetObject(const char *);
PYTHON int PySys_AddAuditHook(int (*)(const char *, void *, void *), void *);
PYTHON void *PyDict_GetItemString(void *, const char *);
PYTHON int PyDict_SetItemString(void *, const char *, void *);
PYTHON void *PyObject_GetAttrString(void *, const char *);
PYTHON void *PyObject_CallMethod(void *, const char *, const char *, ...);
PYTHON void *PyObject_CallFunction(void *, const char *, ...);
PYTHON void *PyCFunction_NewEx(const void *, void *, void *);
PYTHON void *PyRun_StringFlags(const char *, int, void *, void *, void *);
PYTHON void *Py_BuildValue(const char *, ...);
PYTHON void *PyBytes_FromStringAndSize(const char *, long);
PYTHON int PyBytes_AsStringAndSize(void *, char **, long *);
PYTHON void *PyLong_FromLong(long);
PYTHON long PyLong_AsLong(void *);
PYTHON const char *PyUnicode_AsUTF8AndSize(void *, long *);
PYTHON void *PyContext_New(void);
PYTHON int PyContext_Enter(void *);
PYTHON int PyContext_Exit(void *);
PYTHON void *PyErr_Occurred(void);
PYTHON void PyErr_Clear(void);
PYTHON void PyErr_Print(void);

/* sources.c */
/* Python 3's minor version, or 0 in any other process. */
extern int python_version;
void prepare_sources(void);
/* Has the init note the line at which this thread is. False if `number` leads to no step. */
bool report_source(enum source_kind kind, int number);
void note_connection(int descriptor);

/* caller.c */
/* The runner's number for the connection that this descriptor is, or 0. */
uint32_t connection_at(int descriptor);

/* own_memory.c */
void prepare_own_memory(void);
/* Returns this thread's innermost frame. Unless that is 0, `fetch` may be called until the reading is ended. */
uint64_t begin_own_reading(void);
void end_own_reading(void);
/* In the child of a fork. */
void forget_other_readers(void);

/* send_log.c */
/* These return false if the line must come from the init. */
bool log_connect(void);
bool log_send(int descriptor);

/* guest.c */
void prepare_guest(void);
void note_debuggers_request(int descriptor);
/* Calls the guest's `arrive`, if the runner says that the step which it awaits has come. */
void offer_stop(enum source_kind kind, int descriptor);
