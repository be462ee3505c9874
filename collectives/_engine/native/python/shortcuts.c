/* Blocking calls on plain arrays, served without a Python frame. See _core/shortcuts.py. */
#include "binding.h"

enum { MOST_AXES = 6, CACHE_ENTRIES = 128 };
#define FIRST_SLICE 0.02 /* seconds, after which Python takes over the wait */

/* The Python objects that the shortcuts are made with. */
enum helper {
    PREPARE,
    RESUME_COLLECTIVE,
    RESUME_MESSAGES,
    DESCRIBE,
    PARSE,
    CALL_SITE,
    PACKAGE,
    ANY,
    ANY_ARRAY,
    HELPERS
};

/* The fields of `Call` in _core/planning.py. */
enum { CALL_PLAN, CALL_DTYPE, CALL_SHAPE, CALL_ARRIVES, CALL_DESCRIPTION };

struct form {
    int type, axes; /* `axes` is -1 for no array */
    npy_intp shape[MOST_AXES];
};

/* What `prepare` gave for a collective, or with no name, what `describe` gave for an array. */
struct entry {
    PyObject *name, *op, *answer;
    long root;
    struct form input, result;
};

typedef struct {
    PyObject ob_base;
    PortObject *port;
    PyObject *helpers;
    PyObject *users_code; /* the last caller that was found to be outside the package */
    struct entry cache[CACHE_ENTRIES];
} ShortcutsObject;

static PyObject *helper(ShortcutsObject *self, enum helper which)
{
    return PyTuple_GET_ITEM(self->helpers, which);
}

static PyObject *call(ShortcutsObject *self, enum helper which, PyObject *const *args, Py_ssize_t count)
{
    return PyObject_Vectorcall(helper(self, which), args, count, NULL);
}

/* Which calls qualify */

static bool is_working(ShortcutsObject *self)
{
    return is_own_engine(self->port->owner) && self->port->group && !self->port->group->failed;
}

/* Gives NULL for None. A plain array's type number tells its whole dtype. */
static bool read_array(PyObject *object, int flags, PyArrayObject **array)
{
    *array = object == Py_None ? NULL : (PyArrayObject *)object;
    if (!*array)
        return true;
    return PyArray_CheckExact(object) && PyArray_CHKFLAGS(*array, flags | NPY_ARRAY_C_CONTIGUOUS) &&
           PyArray_NDIM(*array) <= MOST_AXES && PyArray_ISNOTSWAPPED(*array) &&
           (PyArray_ISNUMBER(*array) || (PyArray_ISUSERDEF(*array) && PyArray_ITEMSIZE(*array) <= 2));
}

static bool read_index(PyObject *object, long limit, long *index)
{
    int overflow;
    if (!PyLong_CheckExact(object))
        return false;
    *index = PyLong_AsLongAndOverflow(object, &overflow);
    return *index >= 0 && *index <= limit;
}

static bool read_peer(ShortcutsObject *self, PyObject *object, bool may_be_any, long *peer)
{
    *peer = WILDCARD;
    if (!read_index(object, self->port->group->size - 1, peer))
        return may_be_any && object == helper(self, ANY);
    *peer = self->port->group->ranks[*peer];
    return true;
}

static bool read_tag(ShortcutsObject *self, PyObject *object, bool may_be_any, long *tag)
{
    *tag = WILDCARD;
    return read_index(object, INT32_MAX, tag) || (may_be_any && object == helper(self, ANY));
}

static bool overlap(const struct buffer *a, const struct buffer *b)
{
    uintptr_t start_a = (uintptr_t)a->data, start_b = (uintptr_t)b->data;
    return start_a < start_b + b->size && start_b < start_a + a->size;
}

/* The cache */

static bool has_form(PyArrayObject *array, const struct form *form)
{
    if (!array || form->axes != PyArray_NDIM(array))
        return !array && form->axes < 0;
    for (int axis = 0; axis < form->axes; axis++)
        if (form->shape[axis] != PyArray_DIM(array, axis))
            return false;
    return form->type == PyArray_TYPE(array);
}

static struct form form_of(PyArrayObject *array)
{
    struct form form = {.type = array ? PyArray_TYPE(array) : 0, .axes = array ? PyArray_NDIM(array) : -1};
    for (int axis = 0; axis < form.axes; axis++)
        form.shape[axis] = PyArray_DIM(array, axis);
    return form;
}

static struct entry *slot_for(ShortcutsObject *self, PyObject *name, PyObject *op, long root, PyArrayObject *array)
{
    const uint64_t mixer = 0x9e3779b97f4a7c15;
    uint64_t hash = ((uintptr_t)name + 3 * (uintptr_t)op + root + (array ? PyArray_TYPE(array) << 10 : 0)) * mixer;
    for (int axis = 0; array && axis < PyArray_NDIM(array); axis++)
        hash = ((hash >> 32) + PyArray_DIM(array, axis)) * mixer;
    return &self->cache[(hash >> 40) % CACHE_ENTRIES];
}

static void replace(struct entry *slot, struct entry entry)
{
    struct entry old = *slot;
    *slot = entry;
    Py_XDECREF(old.name);
    Py_XDECREF(old.op);
    Py_XDECREF(old.answer);
}

/* A new reference to the description of an array, or for NULL to the one that any array fits. */
static PyObject *description_of(ShortcutsObject *self, PyArrayObject *array)
{
    if (!array)
        return Py_NewRef(helper(self, ANY_ARRAY));
    struct entry *slot = slot_for(self, NULL, NULL, 0, array);
    if (slot->answer && !slot->name && has_form(array, &slot->input))
        return Py_NewRef(slot->answer);
    PyObject *shape = PyArray_IntTupleFromIntp(PyArray_NDIM(array), PyArray_DIMS(array));
    PyObject *description = PyObject_CallFunction(helper(self, DESCRIBE), "ON", PyArray_DESCR(array), shape);
    if (description)
        replace(slot, (struct entry){.answer = Py_NewRef(description), .input = form_of(array)});
    return description;
}

/* Valid until Python code next runs. */
static const struct entry *prepared(ShortcutsObject *self, PyObject *name, PyObject *const *args, long root,
                                    PyArrayObject *x)
{
    PyObject *op = args[OP];
    struct entry *slot = slot_for(self, name, op, root, x);
    if (slot->name == name && slot->op == op && slot->root == root && has_form(x, &slot->input))
        return slot;
    PyObject *answer = call(self, PREPARE, (PyObject *[]){name, args[X], op, args[ROOT]}, 4);
    if (!answer)
        return NULL;
    struct form result = {.axes = -1};
    if (PyTuple_GET_ITEM(answer, CALL_DTYPE) != Py_None) {
        result.type = ((PyArray_Descr *)PyTuple_GET_ITEM(answer, CALL_DTYPE))->type_num;
        result.axes = PyArray_IntpFromSequence(PyTuple_GET_ITEM(answer, CALL_SHAPE), result.shape, MOST_AXES);
    }
    replace(slot, (struct entry){Py_NewRef(name), Py_NewRef(op), answer, root, form_of(x), result});
    return slot;
}

/* Running */

static bool record_with_site(ShortcutsObject *self, PlanObject *plan)
{
    PyFrameObject *caller = PyEval_GetFrame();
    PyObject *where = caller ? (PyObject *)PyFrame_GetCode(caller) : NULL;
    int instruction = caller ? PyFrame_GetLasti(caller) : 0;
    if (where && where != self->users_code) {
        if (PyUnicode_Tailmatch(((PyCodeObject *)where)->co_filename, helper(self, PACKAGE), 0, PY_SSIZE_T_MAX, -1))
            Py_CLEAR(where);
        else
            Py_XSETREF(self->users_code, Py_NewRef(where));
    }
    if (!where)
        where = call(self, CALL_SITE, NULL, 0);
    bool recorded = where && port_record(self->port, plan, where, instruction);
    Py_XDECREF(where);
    return recorded;
}

/* Whether one operation or two succeed soon. Anything else is for Python to handle. */
static bool succeed_soon(OperationObject *first, OperationObject *second)
{
    struct op *one = &first->op, *other = second ? &second->op : one;
    if (!one->done || !other->done) {
        struct engine *engine = first->owner->engine;
        PyThreadState *state = PyEval_SaveThread();
        engine_lock(engine);
        if (engine_wait(engine, &one, 1, FIRST_SLICE, true) && !one->failure.fault)
            engine_wait(engine, &other, 1, FIRST_SLICE, true);
        engine_unlock(engine);
        PyEval_RestoreThread(state);
    }
    return one->done && other->done && !one->failure.fault && !other->failure.fault;
}

/* The array that the engine has allocated and filled. */
static PyObject *arrived(ShortcutsObject *self, struct buffer *buffer)
{
    PyObject *form =
        PyObject_CallFunction(helper(self, PARSE), "y#", buffer->description, (Py_ssize_t)buffer->described);
    if (!form)
        return NULL;
    npy_intp shape[NPY_MAXDIMS];
    int axes = PyArray_IntpFromSequence(PyTuple_GET_ITEM(form, 1), shape, NPY_MAXDIMS);
    PyObject *array = NULL;
    if (axes >= 0 && axes <= NPY_MAXDIMS && PyLong_AsUnsignedLongLong(PyTuple_GET_ITEM(form, 2)) == buffer->size)
        array = buffer_to_array(buffer, (PyArray_Descr *)PyTuple_GET_ITEM(form, 0), axes, shape);
    else
        PyErr_SetString(PyExc_ValueError, "a peer sent data that does not fit its description");
    Py_DECREF(form);
    return array;
}

/* Gives the operation its result array, if it has one. False if that takes the plain call, or on an error. */
static bool set_result(ShortcutsObject *self, OperationObject *operation, const struct entry *entry, PyArrayObject *out)
{
    PyObject *answer = entry->answer, **result = &operation->held[2], **expected = &operation->held[3];
    if (PyTuple_GET_ITEM(answer, CALL_ARRIVES) == Py_True) {
        *result = Py_XNewRef(out);
        if (!(*expected = description_of(self, out)))
            return false;
    } else if (entry->result.axes >= 0) {
        if (out && !has_form(out, &entry->result))
            return false;
        struct form form = entry->result;
        PyObject *dtype = PyTuple_GET_ITEM(answer, CALL_DTYPE);
        *result = out ? Py_NewRef(out) : PyArray_Empty(form.axes, form.shape, (PyArray_Descr *)Py_NewRef(dtype), false);
        if (!*result)
            return false;
    }
    operation_set_buffer(operation, 2, (PyArrayObject *)*result, *expected);
    const struct buffer *input = &operation->op.buffers[1], *output = &operation->op.buffers[2];
    return !overlap(input, output) || (input->data == output->data && input->size == output->size);
}

PyObject *shortcuts_run(PyObject *object, PyObject *name, PyObject *const *args)
{
    ShortcutsObject *self = (ShortcutsObject *)object;
    PyArrayObject *x, *out;
    long root;
    if (!is_working(self) || !PyUnicode_CheckExact(args[OP]) ||
        !read_index(args[ROOT], self->port->group->size - 1, &root) || !read_array(args[X], 0, &x) ||
        !read_array(args[OUT], NPY_ARRAY_WRITEABLE, &out))
        return NULL;

    const struct entry *entry = prepared(self, name, args, root, x);
    OperationObject *operation = entry ? operation_new(self->port, OP_COLLECTIVE, 3) : NULL;
    if (!operation)
        return NULL;
    PyObject *answer = operation->held[0] = Py_NewRef(entry->answer), *result = NULL;
    PlanObject *plan = (PlanObject *)PyTuple_GET_ITEM(answer, CALL_PLAN);
    operation->op.plan = &plan->plan;
    operation->held[1] = Py_XNewRef(x);
    operation_set_buffer(operation, 1, x, PyTuple_GET_ITEM(answer, CALL_DESCRIPTION));

    if (set_result(self, operation, entry, out) && record_with_site(self, plan) &&
        operation_post(self->port, operation, NULL)) {
        PyObject *array = operation->held[2] ? operation->held[2] : Py_None;
        if (!succeed_soon(operation, NULL))
            result = call(self, RESUME_COLLECTIVE, (PyObject *[]){(PyObject *)operation, answer, array}, 3);
        else
            result = operation->op.buffers[2].owns_data ? arrived(self, &operation->op.buffers[2]) : Py_NewRef(array);
    }
    operation_abandon(operation);
    Py_DECREF(operation);
    return result;
}

static OperationObject *new_transfer(ShortcutsObject *self, enum op_kind kind, PyArrayObject *array, long peer,
                                     long tag)
{
    OperationObject *operation = operation_new(self->port, kind, 1);
    if (!operation)
        return NULL;
    operation->op.peer = peer;
    operation->op.tag = tag;
    operation->held[0] = Py_XNewRef(array);
    if ((operation->held[1] = description_of(self, array)))
        operation_set_buffer(operation, 0, array, operation->held[1]);
    else
        Py_CLEAR(operation);
    return operation;
}

PyObject *shortcuts_exchange(PyObject *object, PyObject *x, PyObject *const *args)
{
    ShortcutsObject *self = (ShortcutsObject *)object;
    PyObject *dest = args[DEST], *source = args[SOURCE], *tag = args[TAG], *out = args[OUT];
    bool sends = dest != Py_None, receives = source != Py_None;
    PyArrayObject *data = NULL, *target = NULL;
    long to = 0, from = 0, label;
    if (!is_working(self) || !(sends || receives) || !read_tag(self, tag, !x, &label) ||
        (x && !read_array(x, 0, &data)) || (sends && !(data && read_peer(self, dest, false, &to))) ||
        (receives && !(read_array(out, NPY_ARRAY_WRITEABLE, &target) && read_peer(self, source, true, &from))))
        return NULL;

    PyObject *result = NULL;
    OperationObject *sending = sends ? new_transfer(self, OP_SEND, data, to, label) : NULL;
    OperationObject *receiving =
        receives && !PyErr_Occurred() ? new_transfer(self, OP_RECV, target, from, label) : NULL;
    OperationObject *first = sending ? sending : receiving, *second = sending ? receiving : NULL;
    if (!PyErr_Occurred() && !(second && overlap(first->op.buffers, second->op.buffers)) &&
        operation_post(self->port, first, second)) {
        PyObject *state[] = {sending ? (PyObject *)sending : Py_None,
                             receiving ? (PyObject *)receiving : Py_None,
                             x ? x : Py_None,
                             dest,
                             source,
                             tag,
                             out};
        if (!succeed_soon(first, second))
            result = call(self, RESUME_MESSAGES, state, 7);
        else
            result = !receiving ? Py_NewRef(Py_None) : target ? Py_NewRef(out) : arrived(self, receiving->op.buffers);
    }
    OperationObject *operations[] = {first, second, NULL};
    for (OperationObject **operation = operations; *operation; operation++) {
        operation_abandon(*operation);
        Py_DECREF(*operation);
    }
    return result;
}

static PyObject *new_shortcuts(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords))
{
    PyObject *port, *helpers;
    if (!PyArg_ParseTuple(args, "O!O!", &PortType, &port, &PyTuple_Type, &helpers))
        return NULL;
    if (PyTuple_GET_SIZE(helpers) != HELPERS)
        return PyErr_Format(PyExc_ValueError, "the shortcuts need %d helpers", HELPERS);
    ShortcutsObject *self = (ShortcutsObject *)PyType_GenericAlloc(type, 0);
    if (self) {
        self->port = (PortObject *)Py_NewRef(port);
        self->helpers = Py_NewRef(helpers);
    }
    return (PyObject *)self;
}

static void dealloc(PyObject *object)
{
    ShortcutsObject *self = (ShortcutsObject *)object;
    for (int i = 0; i < CACHE_ENTRIES; i++)
        replace(&self->cache[i], (struct entry){0});
    Py_XDECREF(self->users_code);
    Py_DECREF(self->helpers);
    Py_DECREF(self->port);
    PyObject_Free(self);
}

PyTypeObject ShortcutsType = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "collectives._engine._native.Shortcuts",
    .tp_basicsize = sizeof(ShortcutsObject),
    .tp_new = new_shortcuts,
    .tp_dealloc = dealloc,
};
