/* The extension module, and its Engine. */
#define IMPORTS_NUMPY
#include "binding.h"

#include <linux/memfd.h>
#include <sys/syscall.h>

#include "../kernels/copy.h"

static unsigned generation;

static void note_fork(void)
{
    generation++;
}

bool is_own_engine(const EngineObject *owner)
{
    return owner->generation == generation;
}

struct engine *enter(EngineObject *owner)
{
    if (!engine_try_lock(owner->engine)) {
        PyThreadState *state = PyEval_SaveThread();
        engine_lock(owner->engine);
        PyEval_RestoreThread(state);
    }
    return owner->engine;
}

PyObject *flagged_ranks(bool *flags, int count)
{
    PyObject *ranks = PyList_New(0);
    for (int rank = 0; ranks && rank < count; rank++) {
        PyObject *number = flags[rank] ? PyLong_FromLong(rank) : NULL;
        if (flags[rank] && (!number || PyList_Append(ranks, number)))
            Py_CLEAR(ranks);
        Py_XDECREF(number);
    }
    free(flags);
    return ranks;
}

PyObject *failure_tuple(struct failure failure)
{
    return Py_BuildValue("iiK", failure.fault, failure.peer, (unsigned long long)failure.number);
}

static bool open_boards(struct engine *engine, PyObject *boards)
{
    PyObject *key, *value;
    for (Py_ssize_t at = 0; PyDict_Next(boards, &at, &key, &value);) {
        long rank = PyLong_AsLong(key), memory = PyLong_AsLong(value);
        if (rank < 0 || rank >= engine->size)
            return PyErr_Format(PyExc_ValueError, "no such rank") != NULL;
        if (!board_open(engine, rank, memory))
            return PyErr_SetFromErrno(PyExc_OSError) != NULL;
    }
    return true;
}

static PyObject *new_engine(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords))
{
    int rank, crowded;
    Py_ssize_t frame_bytes;
    PyObject *links, *boards;
    if (!PyArg_ParseTuple(args, "iO!O!np", &rank, &PyList_Type, &links, &PyDict_Type, &boards, &frame_bytes, &crowded))
        return NULL;
    Py_ssize_t count = PyList_GET_SIZE(links);
    int *descriptors = calloc(2 * count, sizeof *descriptors);
    if (!descriptors)
        return PyErr_NoMemory();
    bool parsed = true;
    for (Py_ssize_t i = 0; parsed && i < count; i++)
        parsed = PyArg_ParseTuple(PyList_GET_ITEM(links, i), "ii", &descriptors[2 * i], &descriptors[2 * i + 1]);

    EngineObject *self = parsed ? PyObject_New(EngineObject, type) : NULL;
    if (self) {
        self->generation = generation;
        self->engine = engine_new(rank, count / STREAMS, descriptors, frame_bytes, crowded);
        if (!self->engine)
            PyErr_SetFromErrno(PyExc_OSError);
        if (!self->engine || !open_boards(self->engine, boards))
            Py_CLEAR(self);
    }
    free(descriptors);
    return (PyObject *)self;
}

static void dealloc(PyObject *object)
{
    EngineObject *self = (EngineObject *)object;
    if (self->engine && is_own_engine(self))
        engine_free(self->engine);
    PyObject_Free(self);
}

static PyObject *open_group(PyObject *self, PyObject *args)
{
    unsigned long long id;
    PyObject *members;
    return PyArg_ParseTuple(args, "KO!", &id, &PyTuple_Type, &members) ? port_open((EngineObject *)self, id, members)
                                                                       : NULL;
}

static PyObject *load(PyObject *self, PyObject *args)
{
    unsigned long long check;
    PyObject *plan, *label;
    if (!PyArg_ParseTuple(args, "O!KO", &PyTuple_Type, &plan, &check, &label))
        return NULL;
    return plan_load(((EngineObject *)self)->engine, plan, check, label);
}

static PyObject *wait_for_any(PyObject *self, PyObject *args)
{
    PyObject *list;
    double seconds;
    int fresh;
    if (!PyArg_ParseTuple(args, "O!dp", &PyList_Type, &list, &seconds, &fresh))
        return NULL;
    Py_ssize_t count = PyList_GET_SIZE(list);
    struct op **ops = malloc((count + 1) * sizeof *ops);
    if (!ops)
        return PyErr_NoMemory();
    bool done = false;
    for (Py_ssize_t i = 0; i < count; i++) {
        OperationObject *operation = (OperationObject *)PyList_GET_ITEM(list, i);
        if (!Py_IS_TYPE(operation, &OperationType) || operation->owner != (EngineObject *)self) {
            free(ops);
            return PyErr_Format(PyExc_ValueError, "the requests belong to different jobs");
        }
        ops[i] = &operation->op;
        done |= ops[i]->done;
    }
    if (!done) {
        struct engine *engine = ((EngineObject *)self)->engine;
        PyThreadState *state = PyEval_SaveThread();
        engine_lock(engine);
        done = engine_wait(engine, ops, count, seconds, fresh);
        engine_unlock(engine);
        PyEval_RestoreThread(state);
    }
    free(ops);
    return PyBool_FromLong(done);
}

static PyObject *keep_going(PyObject *self, PyObject *Py_UNUSED(nothing))
{
    struct engine *engine = enter((EngineObject *)self);
    int error = engine_keep_going(engine) ? 0 : errno;
    engine_unlock(engine);
    if (error)
        return PyErr_Format(PyExc_RuntimeError, "cannot start the thread that requests need: %s", strerror(error));
    Py_RETURN_NONE;
}

/* One list for each stream, of every rank's count. */
static PyObject *count_lists(const int64_t *counts, int size)
{
    npy_intp shape[] = {STREAMS, size};
    PyObject *table = PyArray_SimpleNewFromData(2, shape, NPY_INT64, (void *)counts);
    PyObject *lists = table ? PyArray_ToList((PyArrayObject *)table) : NULL;
    Py_XDECREF(table);
    return lists;
}

static PyObject *snapshot(PyObject *self, PyObject *Py_UNUSED(nothing))
{
    int size = ((EngineObject *)self)->engine->size;
    int64_t *sent = calloc(2 * STREAMS * size, sizeof *sent);
    bool *needed = sent ? calloc(size, sizeof *needed) : NULL;
    if (!needed) {
        free(sent);
        return PyErr_NoMemory();
    }
    int64_t *taken = sent + STREAMS * size;

    struct engine *engine = enter((EngineObject *)self);
    engine_look_around(engine, true);
    unsigned long long moves = engine->moves;
    struct group *group;
    TAILQ_FOREACH (group, &engine->busy, in_busy)
        if (!TAILQ_EMPTY(&group->collectives))
            op_needs(engine, TAILQ_FIRST(&group->collectives), needed);
    for (int i = 0; i < STREAMS * size; i++) {
        const struct channel *channel = channel_to(engine, i % size, i / size);
        sent[i] = channel->sent;
        taken[i] = channel->held ? -1 : (int64_t)channel->taken;
    }
    engine_unlock(engine);

    PyObject *result =
        Py_BuildValue("KNNN", moves, flagged_ranks(needed, size), count_lists(sent, size), count_lists(taken, size));
    free(sent);
    return result;
}

static PyObject *lose(PyObject *self, PyObject *args)
{
    int rank;
    if (!PyArg_ParseTuple(args, "i", &rank))
        return NULL;
    struct engine *engine = enter((EngineObject *)self);
    if (rank >= 0 && rank < engine->size)
        engine_lose(engine, rank);
    engine_unlock(engine);
    Py_RETURN_NONE;
}

static PyObject *drain(PyObject *self, PyObject *args)
{
    double seconds;
    if (!PyArg_ParseTuple(args, "d", &seconds))
        return NULL;
    struct engine *engine = ((EngineObject *)self)->engine;
    PyThreadState *state = PyEval_SaveThread();
    engine_lock(engine);
    bool drained = engine_drain(engine, seconds);
    engine_unlock(engine);
    PyEval_RestoreThread(state);
    return PyBool_FromLong(drained);
}

static PyObject *stop(PyObject *self, PyObject *Py_UNUSED(nothing))
{
    struct engine *engine = enter((EngineObject *)self);
    engine_stop(engine);
    engine_unlock(engine);
    Py_RETURN_NONE;
}

static PyMethodDef engine_methods[] = {
    {"open", open_group, METH_VARARGS, NULL},
    {"load", load, METH_VARARGS, NULL},
    {"wait", wait_for_any, METH_VARARGS, NULL},
    {"keep_going", keep_going, METH_NOARGS, NULL},
    {"snapshot", snapshot, METH_NOARGS, NULL},
    {"lose", lose, METH_VARARGS, NULL},
    {"drain", drain, METH_VARARGS, NULL},
    {"stop", stop, METH_NOARGS, NULL},
    {0},
};

PyTypeObject EngineType = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "collectives._engine._native.Engine",
    .tp_basicsize = sizeof(EngineObject),
    .tp_new = new_engine,
    .tp_dealloc = dealloc,
    .tp_methods = engine_methods,
};

static PyObject *size_of_ring(PyObject *Py_UNUSED(module), PyObject *frame_bytes)
{
    size_t bytes = PyLong_AsSize_t(frame_bytes);
    return PyErr_Occurred() ? NULL : PyLong_FromSize_t(ring_bytes(bytes));
}

/* Pythons that were built against an old C library, such as conda's, lack os.memfd_create. */
static PyObject *create_memory(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing))
{
    long memory = syscall(SYS_memfd_create, "collectives", MFD_CLOEXEC);
    return memory < 0 ? PyErr_SetFromErrno(PyExc_OSError) : PyLong_FromLong(memory);
}

static PyMethodDef functions[] = {
    {"ring_bytes", size_of_ring, METH_O, NULL},
    {"create_memory", create_memory, METH_NOARGS, NULL},
    {0},
};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_native", .m_size = -1, .m_methods = functions};

PyMODINIT_FUNC PyInit__native(void)
{
    import_array();
    inspect_host();
    pthread_atfork(NULL, NULL, note_fork);
    PyObject *module = PyModule_Create(&definition);
    PyTypeObject *types[] = {&EngineType, &PlanType, &PortType, &OperationType, &ShortcutsType, &MethodType};
    for (size_t i = 0; module && i < sizeof types / sizeof *types; i++)
        if (PyModule_AddType(module, types[i]))
            Py_CLEAR(module);
    if (module && PyModule_AddIntConstant(module, "uses_vectors", use_vectors))
        Py_CLEAR(module);
    return module;
}
