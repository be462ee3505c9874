/* The Python objects around the engine. They offer what _engine/interface.py describes. */
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#define NPY_TARGET_VERSION NPY_2_0_API_VERSION
#define PY_ARRAY_UNIQUE_SYMBOL collectives_numpy_api
#ifndef IMPORTS_NUMPY
#define NO_IMPORT_ARRAY
#endif
#include <numpy/arrayobject.h>

#include "../core/engine.h"

typedef struct {
    PyObject ob_base;
    struct engine *engine;
    unsigned generation; /* of the process that made it */
} EngineObject;

typedef struct {
    PyObject ob_base;
    struct plan plan;
    PyObject *label;
} PlanObject;

/* Consecutive collectives with one plan and one site. */
struct run {
    uint64_t first, repeats;
    PyObject *label, *where;
    int instruction;
};

typedef struct {
    PyObject ob_base;
    EngineObject *owner;
    struct group *group; /* NULL once it is closed */
    uint64_t calls, digest, run_count;
    struct run *runs; /* a ring of the latest */
} PortObject;

enum { INLINE_BUFFERS = 3, MOST_HELD = 4 };

typedef struct {
    PyObject ob_base;
    struct op op;
    struct buffer inline_buffers[INLINE_BUFFERS];
    EngineObject *owner;
    bool posted;
    PyObject *held[MOST_HELD]; /* whatever the operation points into */
} OperationObject;

extern PyTypeObject EngineType, PlanType, PortType, OperationType, ShortcutsType, MethodType;

/* module.c */

/* False in a forked child, where the lock may be held by a thread that no longer exists. */
bool is_own_engine(const EngineObject *owner);
/* Takes the engine's lock. While it has to wait for that, it lets go of the GIL. */
struct engine *enter(EngineObject *owner);
/* The numbers of the flags that are set, as a list. Frees the flags. */
PyObject *flagged_ranks(bool *flags, int count);
PyObject *failure_tuple(struct failure failure);

/* plan_object.c */

PyObject *plan_load(const struct engine *engine, PyObject *plan, uint64_t check, PyObject *label);

/* port_object.c */

PyObject *port_open(EngineObject *owner, uint64_t id, PyObject *members);
/* Notes the collective that is about to start. */
bool port_record(PortObject *port, PlanObject *plan, PyObject *where, int instruction);

/* operation_object.c */

OperationObject *operation_new(PortObject *port, enum op_kind kind, size_t buffer_count);
/* `array` may be NULL, and `description` is bytes. The caller sees that the operation holds both. */
void operation_set_buffer(OperationObject *self, size_t index, PyArrayObject *array, PyObject *description);
/* Starts one operation or two, and moves what can be moved at once. False if their group has been closed. */
bool operation_post(PortObject *port, OperationObject *first, OperationObject *second);
void operation_abandon(OperationObject *self);
/* An array that takes over the memory which the engine allocated for a buffer. */
PyObject *buffer_to_array(struct buffer *buffer, PyArray_Descr *dtype, int axes, const npy_intp *shape);

/* shortcuts.c: both give NULL with no error for a call that Python must make. */

enum argument { X, OP, ROOT, DEST, SOURCE, TAG, OUT, ARGUMENTS };
PyObject *shortcuts_run(PyObject *shortcuts, PyObject *name, PyObject *const *arguments);
/* A send, a receive or both. A peer that is None is left out, and `x` is NULL if the method has none. */
PyObject *shortcuts_exchange(PyObject *shortcuts, PyObject *x, PyObject *const *arguments);
