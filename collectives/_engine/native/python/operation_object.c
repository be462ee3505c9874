/* An operation, together with the Python objects whose memory it uses. Dropping it abandons it. */
#include "binding.h"

OperationObject *operation_new(PortObject *port, enum op_kind kind, size_t buffer_count)
{
    OperationObject *self = PyObject_New(OperationObject, &OperationType);
    if (!self)
        return NULL;
    memset(&self->op, 0, sizeof *self - offsetof(OperationObject, op));
    self->owner = (EngineObject *)Py_NewRef(port->owner);
    self->op.kind = kind;
    self->op.buffers =
        buffer_count <= INLINE_BUFFERS ? self->inline_buffers : calloc(buffer_count, sizeof(struct buffer));
    if (!self->op.buffers) {
        Py_DECREF(self);
        return (OperationObject *)PyErr_NoMemory();
    }
    self->op.buffer_count = buffer_count;
    return self;
}

void operation_set_buffer(OperationObject *self, size_t index, PyArrayObject *array, PyObject *description)
{
    static char nothing;
    struct buffer *buffer = &self->op.buffers[index];
    if (array) {
        buffer->data = PyArray_BYTES(array) ? PyArray_BYTES(array) : &nothing;
        buffer->size = PyArray_ITEMSIZE(array);
        for (int axis = 0; axis < PyArray_NDIM(array); axis++)
            buffer->size *= PyArray_DIM(array, axis);
    }
    if (description) {
        buffer->description = PyBytes_AS_STRING(description);
        buffer->described = PyBytes_GET_SIZE(description);
    }
}

bool operation_post(PortObject *port, OperationObject *first, OperationObject *second)
{
    struct engine *engine = enter(port->owner);
    bool open = port->group != NULL;
    OperationObject *operations[] = {first, second, NULL};
    for (OperationObject **operation = operations; open && *operation; operation++) {
        (*operation)->op.group = port->group;
        (*operation)->posted = true;
        engine_post(engine, &(*operation)->op);
    }
    engine_visit(engine);
    engine_unlock(engine);
    if (!open)
        PyErr_SetString(PyExc_ValueError, "this group is closed");
    return open;
}

void operation_abandon(OperationObject *self)
{
    if (!self->posted || self->op.done || !is_own_engine(self->owner))
        return;
    struct engine *engine = enter(self->owner);
    engine_abandon(engine, &self->op);
    engine_keep_going(engine);
    engine_unlock(engine);
}

static void free_capsule(PyObject *capsule)
{
    free(PyCapsule_GetPointer(capsule, NULL));
}

PyObject *buffer_to_array(struct buffer *buffer, PyArray_Descr *dtype, int axes, const npy_intp *shape)
{
    PyObject *capsule = PyCapsule_New(buffer->data, NULL, free_capsule);
    if (!capsule)
        return NULL;
    buffer->owns_data = false;
    Py_INCREF(dtype);
    PyObject *array =
        PyArray_NewFromDescr(&PyArray_Type, dtype, axes, shape, NULL, buffer->data, NPY_ARRAY_CARRAY, NULL);
    if (!array)
        Py_DECREF(capsule);
    else if (PyArray_SetBaseObject((PyArrayObject *)array, capsule))
        Py_CLEAR(array);
    return array;
}

static void dealloc(PyObject *object)
{
    OperationObject *self = (OperationObject *)object;
    operation_abandon(self);
    for (size_t i = 0; i < self->op.buffer_count; i++)
        buffer_free(&self->op.buffers[i]);
    if (self->op.buffers != self->inline_buffers)
        free(self->op.buffers);
    for (int i = 0; i < MOST_HELD; i++)
        Py_XDECREF(self->held[i]);
    Py_DECREF(self->owner);
    PyObject_Free(self);
}

static struct op *op_of(PyObject *self)
{
    return &((OperationObject *)self)->op;
}

static PyObject *arrival(PyObject *self, PyObject *args)
{
    struct op *op = op_of(self);
    Py_ssize_t index;
    if (!PyArg_ParseTuple(args, "n", &index))
        return NULL;
    index += op->kind == OP_COLLECTIVE;
    if (!op->done || (size_t)index >= op->buffer_count)
        return PyErr_Format(PyExc_IndexError, "nothing has arrived there");
    struct buffer *buffer = &op->buffers[index];
    PyArray_Descr *byte = PyArray_DescrFromType(NPY_UINT8);
    PyObject *data = buffer->owns_data && !op->failure.fault
                         ? buffer_to_array(buffer, byte, 1, &(npy_intp){buffer->size})
                         : Py_NewRef(Py_None);
    Py_DECREF(byte);
    return Py_BuildValue("y#N", buffer->described ? buffer->description : "", (Py_ssize_t)buffer->described, data);
}

static PyObject *needs(PyObject *self, PyObject *Py_UNUSED(nothing))
{
    EngineObject *owner = ((OperationObject *)self)->owner;
    bool *needed = calloc(owner->engine->size, sizeof *needed);
    if (!needed)
        return PyErr_NoMemory();
    struct engine *engine = enter(owner);
    op_needs(engine, op_of(self), needed);
    engine_unlock(engine);
    return flagged_ranks(needed, engine->size);
}

static PyObject *cancel(PyObject *self, PyObject *Py_UNUSED(nothing))
{
    struct op *op = op_of(self);
    struct engine *engine = enter(((OperationObject *)self)->owner);
    bool unmatched = (op->kind == OP_RECV || op->kind == OP_PROBE) && !op->done && !op->message;
    if (unmatched)
        engine_abandon(engine, op);
    engine_unlock(engine);
    return PyBool_FromLong(unmatched);
}

static PyObject *abandon(PyObject *self, PyObject *Py_UNUSED(nothing))
{
    operation_abandon((OperationObject *)self);
    Py_RETURN_NONE;
}

static PyObject *get_done(PyObject *self, void *Py_UNUSED(closure))
{
    return PyBool_FromLong(op_of(self)->done);
}

static PyObject *get_failure(PyObject *self, void *Py_UNUSED(closure))
{
    struct op *op = op_of(self);
    return op->done && op->failure.fault ? failure_tuple(op->failure) : Py_NewRef(Py_None);
}

static PyObject *get_number(PyObject *self, void *Py_UNUSED(closure))
{
    return PyLong_FromUnsignedLongLong(op_of(self)->number);
}

static PyObject *get_envelope(PyObject *self, void *Py_UNUSED(closure))
{
    return Py_BuildValue("iL", op_of(self)->peer, (long long)op_of(self)->tag);
}

static PyMethodDef methods[] = {
    {"arrival", arrival, METH_VARARGS, NULL},
    {"needs", needs, METH_NOARGS, NULL},
    {"cancel", cancel, METH_NOARGS, NULL},
    {"abandon", abandon, METH_NOARGS, NULL},
    {0},
};

static PyGetSetDef properties[] = {
    {.name = "done", .get = get_done},
    {.name = "failure", .get = get_failure},
    {.name = "number", .get = get_number},
    {.name = "envelope", .get = get_envelope},
    {0},
};

PyTypeObject OperationType = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "collectives._engine._native.Operation",
    .tp_basicsize = sizeof(OperationObject),
    .tp_dealloc = dealloc,
    .tp_methods = methods,
    .tp_getset = properties,
};
