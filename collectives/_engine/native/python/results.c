/* Makes the result of a request that has succeeded. A hook may be interrupted, so every step here can be repeated. */
#include "binding.h"

#include "../kernels/copy.h"

enum { QUICKER_COPIED = 448 }; /* than viewed */

static bool malformed(void)
{
    return refused(PyErr_Format(PyExc_ValueError, "a peer sent data that does not fit its type header"));
}

/* As `read_type_header` in _core/data/type_headers.py. Returns a new reference to the dtype. */
static PyArray_Descr *read_type_header(const struct buffer *buffer, struct shape *shape)
{
    shape->axes =
        buffer->type_header_bytes >= 2 && buffer->type_header[0] == 'A' ? (uint8_t)buffer->type_header[1] : INT8_MAX;
    size_t code_start = 2 + shape->axes * sizeof *shape->lengths;
    if (shape->axes > NPY_MAXDIMS || code_start >= buffer->type_header_bytes) {
        malformed();
        return NULL;
    }
    memcpy(shape->lengths, buffer->type_header + 2, code_start - 2);
    return find_dtype(buffer->type_header + code_start, buffer->type_header_bytes - code_start);
}

static void free_capsule(PyObject *capsule)
{
    free(PyCapsule_GetPointer(capsule, NULL));
}

/* Gives the memory that the engine allocated to a new array, which the slot then owns. Takes over `dtype`. */
static bool adopt(struct buffer *buffer, struct slot *slot, PyArray_Descr *dtype, const struct shape *shape)
{
    PyObject *array = dtype ? PyArray_NewFromDescr(&PyArray_Type, dtype, shape->axes, shape->lengths, NULL,
                                                   buffer->data, NPY_ARRAY_CARRAY, NULL)
                            : NULL;
    if (!array)
        return false;
    bool fits = (uint64_t)PyArray_NBYTES((PyArrayObject *)array) == buffer->size || malformed();
    PyObject *capsule = fits ? PyCapsule_New(buffer->data, NULL, free_capsule) : NULL;
    buffer->owns_data = !capsule;
    if (!capsule || PyArray_SetBaseObject((PyArrayObject *)array, capsule))
        Py_CLEAR(array);
    slot->owner = array;
    return array != NULL;
}

static PyObject *byte_array_at(RequestObject *self, int index)
{
    struct buffer *buffer = &self->op.buffers[index];
    struct shape shape;
    shape.axes = 1;
    shape.lengths[0] = buffer->size;
    bool owned =
        self->slots[index].owner || adopt(buffer, &self->slots[index], PyArray_DescrFromType(NPY_UINT8), &shape);
    return owned ? Py_NewRef(self->slots[index].owner) : NULL;
}

static PyObject *bytes_at(RequestObject *self, int index)
{
    struct buffer *buffer = &self->op.buffers[index];
    return buffer->size <= QUICKER_COPIED ? PyBytes_FromStringAndSize(buffer->data, buffer->size)
                                          : byte_array_at(self, index);
}

static PyObject *object_at(RequestObject *self, int index)
{
    struct buffer *buffer = &self->op.buffers[index];
    bool has_arrays = buffer->type_header_bytes > 1; /* which stay in this memory; a plain pickle is only read */
    PyObject *data = has_arrays                       ? byte_array_at(self, index)
                     : buffer->size <= QUICKER_COPIED ? PyBytes_FromStringAndSize(buffer->data, buffer->size)
                                                      : PyMemoryView_FromMemory(buffer->data, buffer->size, PyBUF_READ);
    PyObject *object = data ? CALL(has_arrays ? hooks.unpack : hooks.loads, data) : NULL;
    Py_XDECREF(data);
    return object;
}

static PyObject *array_at(RequestObject *self, int index)
{
    struct slot *slot = &self->slots[index];
    struct shape shape;
    if (!slot->owner &&
        !adopt(&self->op.buffers[index], slot, read_type_header(&self->op.buffers[index], &shape), &shape))
        return NULL;
    return self->model ? CALL(hooks.like, self->model, slot->owner) : Py_NewRef(slot->owner);
}

static PyObject *block_at(RequestObject *self, int index)
{
    return (self->content == ARRAYS ? array_at : self->content == OBJECTS ? object_at : bytes_at)(self, index);
}

static PyObject *all_blocks(RequestObject *self)
{
    Py_ssize_t count = self->op.buffer_count - self->first_output;
    PyObject *blocks = PyList_New(count);
    for (Py_ssize_t i = 0; blocks && i < count; i++) {
        PyObject *block = block_at(self, self->first_output + i);
        if (block)
            PyList_SET_ITEM(blocks, i, block);
        else
            Py_CLEAR(blocks);
    }
    return blocks;
}

/* Joins the pieces of an uneven gather in the last buffer. The ranks have agreed on all but their lengths. */
static bool join_gathered(RequestObject *self)
{
    int last = self->op.buffer_count - 1;
    struct buffer *buffers = self->op.buffers;
    PyArrayObject *input = (PyArrayObject *)self->slots[INPUT].owner;
    struct shape shape;
    read_shape(&shape, input);
    shape.axes += !shape.axes;
    shape.lengths[0] = 0;
    uint64_t size = 0;
    for (int i = 1; i < last; i++) {
        npy_intp length;
        if (buffers[i].type_header_bytes != buffers[INPUT].type_header_bytes)
            return malformed();
        memcpy(&length, buffers[i].type_header + 2, sizeof length);
        shape.lengths[0] += length;
        size += buffers[i].size;
    }
    if (!self->slots[last].owner && !set_new_array(self, last, PyArray_DESCR(input), &shape))
        return false;
    PyArrayObject *joined = (PyArrayObject *)self->slots[last].owner;
    if (PyArray_DIM(joined, 0) != shape.lengths[0])
        return refused(PyObject_CallFunction(hooks.refuse_pieces, "NON", state_of(self), joined, shape_tuple(&shape)));
    if (size != buffers[last].size)
        return malformed();
    char *target = buffers[last].data;
    for (int i = 1; i < last; target += buffers[i++].size)
        copy_bytes(target, buffers[i].data, buffers[i].size);
    return true;
}

static bool fill_views(RequestObject *self)
{
    for (size_t i = 0; self->has_views && i < self->op.buffer_count; i++)
        if (self->slots[i].view &&
            PyArray_CopyInto((PyArrayObject *)self->slots[i].view, (PyArrayObject *)self->slots[i].owner))
            return false;
    return true;
}

static PyObject *data_of(RequestObject *self)
{
    if ((self->yields == JOINED && !join_gathered(self)) || !fill_views(self))
        return NULL;
    if (self->out)
        return Py_NewRef(self->out);
    if (self->yields == ARRIVALS)
        return all_blocks(self);
    return block_at(self, self->yields == JOINED ? (int)self->op.buffer_count - 1 : self->first_output);
}

/* A `Status` or a `Received`: the message's source and tag, and two more fields, whose references it takes over. */
static PyObject *envelope(RequestObject *self, PyObject *type, PyObject *third, PyObject *fourth)
{
    PyObject *fields[] = {PyLong_FromLong(self->op.transfer.place), PyLong_FromLong(self->op.transfer.tag), third,
                          fourth};
    bool complete = fields[0] && fields[1] && third && fourth;
    PyObject *tuple = complete ? ((PyTypeObject *)type)->tp_alloc((PyTypeObject *)type, 4) : NULL;
    for (int i = 0; i < 4; i++)
        if (tuple)
            PyTuple_SET_ITEM(tuple, i, fields[i]);
        else
            Py_XDECREF(fields[i]);
    return tuple;
}

static PyObject *status_of(RequestObject *self)
{
    const struct buffer *buffer = self->op.buffers;
    if (!buffer->type_header_bytes || buffer->type_header[0] != 'A')
        return envelope(self, hooks.Status, Py_NewRef(Py_None), Py_NewRef(Py_None));
    struct shape shape;
    PyObject *dtype = (PyObject *)read_type_header(buffer, &shape);
    return dtype ? envelope(self, hooks.Status, shape_tuple(&shape), dtype) : NULL;
}

static PyObject *make_result(RequestObject *self)
{
    if (self->yields == NOTHING)
        return Py_NewRef(Py_None);
    if (self->op.kind == OP_COLLECTIVE)
        return data_of(self);
    if (self->content == BYTES) {
        PyObject *data = self->op.kind == OP_PROBE || self->out ? Py_NewRef(Py_None) : bytes_at(self, 0);
        return data ? envelope(self, hooks.Received, PyLong_FromUnsignedLongLong(self->op.buffers->size), data) : NULL;
    }
    if (self->op.kind == OP_PROBE)
        return status_of(self);
    PyObject *data = data_of(self);
    if (!data || !self->with_status)
        return data;
    PyObject *status = status_of(self), *pair = status ? PyTuple_Pack(2, data, status) : NULL;
    Py_DECREF(data);
    Py_XDECREF(status);
    return pair;
}

PyObject *request_result(RequestObject *self)
{
    unsigned long thread = PyThread_get_thread_ident();
    while (self->maker && self->maker != thread) {
        PyThreadState *state = PyEval_SaveThread();
        usleep(100);
        PyEval_RestoreThread(state);
    }
    if (self->maker)
        return PyErr_Format(PyExc_RuntimeError, "a request cannot be waited for while its own result is being made");
    if (!self->result) {
        self->maker = thread;
        self->result = make_result(self);
        self->maker = 0;
    }
    return Py_XNewRef(self->result);
}

PyObject *request_settle(RequestObject *self)
{
    PyObject *result = request_result(self);
    if (result && !self->settled) {
        Py_XSETREF(self->value, Py_NewRef(result));
        self->settled = true;
    }
    if (result)
        context_release(self->context, self);
    return result;
}
