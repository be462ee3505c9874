/* Gives the engine the memory of a call's inputs and outputs. Arrays and Python's numbers are read here. For all else,
 * and for every error, the hooks have the rules. */
#include "binding.h"

#include "../kernels/copy.h"

static char nothing;

void read_shape(struct shape *shape, PyArrayObject *array)
{
    shape->axes = PyArray_NDIM(array);
    for (int axis = 0; axis < shape->axes; axis++)
        shape->lengths[axis] = PyArray_DIM(array, axis);
}

PyObject *shape_tuple(const struct shape *shape)
{
    return PyArray_IntTupleFromIntp(shape->axes, shape->lengths);
}

/* Takes over the reference to `owner`. */
static void lend(RequestObject *request, int index, PyObject *owner, char *data, uint64_t size)
{
    request->op.buffers[index].data = data ? data : &nothing;
    request->op.buffers[index].size = size;
    Py_XSETREF(request->slots[index].owner, owner);
}

static bool lend_array(RequestObject *request, int index, PyObject *object)
{
    if (!object)
        return false;
    PyArrayObject *array = (PyArrayObject *)object;
    uint64_t size = PyArray_ITEMSIZE(array);
    for (int axis = 0; axis < PyArray_NDIM(array); axis++)
        size *= PyArray_DIM(array, axis);
    lend(request, index, object, PyArray_BYTES(array), size);
    return true;
}

static PyObject *convert(PyObject *hook, PyObject *value, const char *single, const char *listed, int position)
{
    PyObject *name = position < 0 ? PyUnicode_FromString(single) : PyUnicode_FromFormat("%s[%d]", listed, position);
    PyObject *array = name ? CALL(hook, value, name) : NULL;
    Py_XDECREF(name);
    return array;
}

/* Arrays */

static bool is_scalar(PyObject *x)
{
    return PyFloat_CheckExact(x) || PyLong_CheckExact(x) || PyBool_Check(x) || PyComplex_CheckExact(x) ||
           PyArray_IsScalar(x, Generic);
}

bool is_foreign(PyObject *x)
{
    return x != Py_None && !PyArray_Check(x) && !is_scalar(x);
}

static PyObject *array_of(PyObject *x, int position)
{
    if (PyArray_CheckExact(x))
        return Py_NewRef(x);
    return is_scalar(x) ? PyArray_FROM_O(x) : convert(hooks.as_input, x, "x", "xs", position);
}

const struct element *set_input_array(RequestObject *request, int index, PyObject *x, PyObject *op, int position)
{
    if (!lend_array(request, index, array_of(x, position)))
        return NULL;
    PyArrayObject *array = (PyArrayObject *)request->slots[index].owner;
    const struct element *element = find_element(PyArray_DESCR(array), op);
    if (!element || (element->direct && PyArray_IS_C_CONTIGUOUS(array)))
        return element;
    PyObject *copy =
        element->direct ? PyArray_NewCopy(array, NPY_CORDER) : convert(hooks.as_input, x, "x", "xs", position);
    return lend_array(request, index, copy) ? find_element(PyArray_DESCR((PyArrayObject *)copy), op) : NULL;
}

bool set_new_array(RequestObject *request, int index, PyArray_Descr *dtype, const struct shape *shape)
{
    return (dtype = own_dtype(dtype)) &&
           lend_array(request, index,
                      PyArray_NewFromDescr(&PyArray_Type, dtype, shape->axes, shape->lengths, NULL, NULL, 0, NULL));
}

static bool is_plainly_writable(PyObject *out)
{
    PyArrayObject *array = (PyArrayObject *)out;
    if (!PyArray_CheckExact(out) || !PyArray_ISWRITEABLE(array) || PyDataType_REFCHK(PyArray_DESCR(array)))
        return false;
    for (int axis = 0; axis < PyArray_NDIM(array); axis++)
        if (!PyArray_STRIDE(array, axis))
            return false;
    return true;
}

const struct element *set_output_array(RequestObject *request, int index, PyObject *out, int position)
{
    PyObject *object =
        is_plainly_writable(out) ? Py_NewRef(out) : convert(hooks.as_output, out, "out", "out", position);
    if (!lend_array(request, index, object))
        return NULL;
    PyArrayObject *view = (PyArrayObject *)object;
    const struct element *element = find_element(PyArray_DESCR(view), NULL);
    /* In a view such as records[["a", "c"]], what looks like padding is the other fields' data. */
    if (!element || (element->direct && PyArray_IS_C_CONTIGUOUS(view) && !(element->padded && PyArray_BASE(view))))
        return element;
    request->slots[index].view = Py_NewRef(object);
    request->has_views = true;
    struct shape shape;
    read_shape(&shape, view);
    return set_new_array(request, index, element->dtype, &shape) ? find_element(PyArray_DESCR(view), NULL) : NULL;
}

/* As `write_type_header` in _core/data/type_headers.py. */
bool write_type_header(struct buffer *buffer, const struct element *element, const struct shape *shape,
                       bool identity_only)
{
    size_t shape_bytes = shape->axes * sizeof *shape->lengths;
    size_t code_bytes = identity_only ? element->identity_bytes : (size_t)PyBytes_GET_SIZE(element->code);
    if (2 + shape_bytes + code_bytes > LONGEST_TYPE_HEADER || !element->identity_bytes)
        return refused(PyErr_Format(PyExc_ValueError,
                                    "the array's dtype has too many fields to describe; use the *_object calls"));
    char *type_header = buffer_new_type_header(buffer, 2 + shape_bytes + code_bytes);
    if (!type_header)
        return refused(PyErr_NoMemory());
    type_header[0] = 'A';
    type_header[1] = shape->axes;
    memcpy(type_header + 2, shape->lengths, shape_bytes);
    memcpy(type_header + 2 + shape_bytes, PyBytes_AS_STRING(element->code), code_bytes);
    return true;
}

static bool set_plain_type_header(struct buffer *buffer, const char *text)
{
    memcpy(buffer_new_type_header(buffer, strlen(text)), text, strlen(text)); /* it is short */
    return true;
}

static bool describe_own(RequestObject *request, int index, const struct element *element, bool is_output)
{
    struct shape shape;
    if (!element)
        return false;
    read_shape(&shape, (PyArrayObject *)request->slots[index].owner);
    if (request->op.kind == OP_SEND)
        sign_with_shape(&request->signature, element, &shape);
    return write_type_header(&request->op.buffers[index], element, &shape, is_output);
}

/* Bytes */

bool set_bytes(RequestObject *request, int index, PyObject *data, bool writable)
{
    if (PyBytes_CheckExact(data) && !writable) {
        lend(request, index, Py_NewRef(data), PyBytes_AS_STRING(data), PyBytes_GET_SIZE(data));
        return true;
    }
    if (PyArray_Check(data)) {
        PyArrayObject *array = (PyArrayObject *)data;
        if (!PyArray_ISONESEGMENT(array))
            return refused(PyErr_Format(PyExc_ValueError, "ndarray is not contiguous"));
        if (PyDataType_REFCHK(PyArray_DESCR(array)))
            return refused(PyErr_Format(PyExc_TypeError, "an array of Python objects is no buffer of data"));
        if (writable && !PyArray_ISWRITEABLE(array))
            return refused(PyErr_Format(PyExc_ValueError, "buffer source array is read-only"));
        return lend_array(request, index, Py_NewRef(data));
    }
    PyObject *view = PyMemoryView_FromObject(data);
    if (!view)
        return false;
    const Py_buffer *memory = PyMemoryView_GET_BUFFER(view);
    lend(request, index, view, memory->buf, memory->len);
    if (!PyBuffer_IsContiguous(memory, 'A'))
        return refused(PyErr_Format(PyExc_BufferError, "the buffer is not contiguous"));
    return !(writable && memory->readonly) || refused(PyErr_Format(PyExc_BufferError, "the buffer is read-only"));
}

/* Objects */

/* `packed` is a list of memoryviews, which travel as if they were joined. Takes over the reference. */
static bool set_pieces(RequestObject *request, int index, PyObject *packed)
{
    struct buffer *buffer = &request->op.buffers[index];
    request->slots[index].owner = packed;
    size_t count = PyList_GET_SIZE(packed);
    struct pieces *pieces = calloc(1, sizeof *pieces + count * sizeof *pieces->items);
    if (!pieces)
        return refused(PyErr_NoMemory());
    pieces->count = count;
    buffer->pieces = pieces;
    for (size_t i = 0; i < count; i++) {
        if (!PyMemoryView_Check(PyList_GET_ITEM(packed, i)))
            return refused(PyErr_Format(PyExc_TypeError, "the pieces of a buffer must be memoryviews"));
        const Py_buffer *memory = PyMemoryView_GET_BUFFER(PyList_GET_ITEM(packed, i));
        pieces->items[i] = (struct piece){memory->buf, buffer->size, buffer->size + memory->len};
        buffer->size += memory->len;
    }
    return true;
}

static bool set_object(RequestObject *request, int index, PyObject *x)
{
    struct buffer *buffer = &request->op.buffers[index];
    PyObject *packed = CALL(hooks.pack, x);
    if (!packed)
        return false;
    if (PyBytes_Check(packed)) {
        lend(request, index, packed, PyBytes_AS_STRING(packed), PyBytes_GET_SIZE(packed));
        return set_plain_type_header(buffer, "O");
    }
    return set_pieces(request, index, packed) && set_plain_type_header(buffer, "O+");
}

/* Any content */

bool set_input(RequestObject *request, int index, PyObject *x, int position)
{
    if (request->content == ARRAYS)
        return describe_own(request, index, set_input_array(request, index, x, NULL, position), false);
    if (request->content == OBJECTS)
        return set_object(request, index, x);
    bool in_pieces = position >= 0 && PyList_CheckExact(x) && PyList_GET_SIZE(x);
    return in_pieces ? set_pieces(request, index, Py_NewRef(x)) : set_bytes(request, index, x, false);
}

bool set_output(RequestObject *request, int index, PyObject *out, int position)
{
    struct buffer *buffer = &request->op.buffers[index];
    if (out == Py_None || request->content == OBJECTS)
        return request->content == BYTES || set_plain_type_header(buffer, request->content == ARRAYS ? "A" : "O");
    if (request->content == ARRAYS)
        return describe_own(request, index, set_output_array(request, index, out, position), true);
    buffer->at_most = true;
    return set_bytes(request, index, out, true);
}

bool overlap(const struct buffer *a, const struct buffer *b)
{
    uintptr_t start_a = (uintptr_t)a->data, start_b = (uintptr_t)b->data;
    return a->data && b->data && start_a < start_b + b->size && start_b < start_a + a->size;
}

bool detach_input(RequestObject *request, int index)
{
    struct buffer *buffer = &request->op.buffers[index];
    char *copy = allocate_bulk(buffer->size);
    if (!copy)
        return refused(PyErr_NoMemory());
    copy_bytes(copy, buffer->data, buffer->size);
    buffer->data = copy;
    buffer->owns_data = true;
    return true;
}
