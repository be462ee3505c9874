/* A request as the library's Python sees it: a `RequestState` (_core/entry/request_state.py). It is only a view, made
 * on demand, so that a call which needs no Python does not pay for it. */
#include "../binding.h"

PyObject *state_of(RequestObject *request)
{
    StateObject *self = (StateObject *)PyType_GenericAlloc(StateType, 0);
    if (self)
        self->request = (RequestObject *)Py_NewRef(request);
    return (PyObject *)self;
}

static RequestObject *request(PyObject *self)
{
    return ((StateObject *)self)->request;
}

static PyObject *result(PyObject *self, PyObject *Py_UNUSED(nothing))
{
    const struct op *op = &request(self)->op;
    return op->done && !op->failure.fault ? request_result(request(self))
                                          : PyErr_Format(PyExc_RuntimeError, "the request has no result");
}

static PyObject *needs(PyObject *self, PyObject *Py_UNUSED(nothing))
{
    EngineObject *owner = request(self)->context->owner;
    bool *needed = calloc(owner->engine->size, sizeof *needed);
    if (!needed)
        return PyErr_NoMemory();
    struct engine *engine = enter(owner);
    op_needs(engine, &request(self)->op, needed);
    engine_unlock(engine);
    return flagged_ranks(needed, engine->size);
}

static PyObject *withdraw(PyObject *self, PyObject *Py_UNUSED(nothing))
{
    struct op *op = &request(self)->op;
    struct engine *engine = enter(request(self)->context->owner);
    bool unmatched = op->kind == OP_RECV && !request(self)->sending && !op->done && !op->transfer.message;
    if (unmatched)
        engine_cancel(engine, op);
    engine_unlock(engine);
    return PyBool_FromLong(unmatched);
}

static PyObject *detach(PyObject *self, PyObject *Py_UNUSED(nothing))
{
    request_cancel(request(self));
    Py_RETURN_NONE;
}

static PyObject *release(PyObject *self, PyObject *Py_UNUSED(nothing))
{
    context_release(request(self)->context, request(self));
    Py_RETURN_NONE;
}

static PyObject *mismatched_buffer(PyObject *self, PyObject *Py_UNUSED(nothing))
{
    const struct op *op = &request(self)->op;
    const struct buffer *buffer = &op->buffers[op->mismatched];
    PyObject *out = request(self)->slots[op->mismatched].owner;
    if (!op->done)
        return PyErr_Format(PyExc_RuntimeError, "the request is not done");
    return Py_BuildValue("y#KO", buffer->type_header_bytes ? buffer->type_header : "",
                         (Py_ssize_t)buffer->type_header_bytes, (unsigned long long)buffer->size, out ? out : Py_None);
}

static PyObject *get_membership(PyObject *self, void *Py_UNUSED(closure))
{
    return Py_NewRef(request(self)->context->membership ? request(self)->context->membership : Py_None);
}

static PyObject *get_finished(PyObject *self, void *Py_UNUSED(closure))
{
    return PyBool_FromLong(request(self)->op.done);
}

static PyObject *get_failure(PyObject *self, void *Py_UNUSED(closure))
{
    const struct op *op = &request(self)->op;
    return op->done && op->failure.fault ? failure_tuple(op->failure) : Py_NewRef(Py_None);
}

static PyObject *get_signature(PyObject *self, void *Py_UNUSED(closure))
{
    return signature_tuple(&request(self)->signature);
}

static PyObject *get_place(PyObject *self, void *Py_UNUSED(closure))
{
    const struct site *site = &request(self)->site;
    return Py_BuildValue("Oi", site->where ? site->where : Py_None, site->instruction);
}

static PyObject *get_address(PyObject *object, void *Py_UNUSED(closure))
{
    const RequestObject *self = request(object);
    bool sends = self->op.kind == OP_SEND || self->sending;
    if (!self->posted && self->op.done)
        return Py_BuildValue("NOl", PyBool_FromLong(sends), Py_None, self->tag);
    return Py_BuildValue("Nil", PyBool_FromLong(sends), self->peer, self->tag);
}

static PyObject *get_envelope(PyObject *self, void *Py_UNUSED(closure))
{
    const struct op *op = &request(self)->op;
    return op->kind == OP_COLLECTIVE ? Py_BuildValue("ii", LOCAL, 0)
                                     : Py_BuildValue("iL", op->transfer.peer, (long long)op->transfer.tag);
}

static PyObject *get_owes_out(PyObject *self, void *Py_UNUSED(closure))
{
    return PyBool_FromLong(owes_out(request(self)));
}

static PyObject *get_number(PyObject *self, void *Py_UNUSED(closure))
{
    return PyLong_FromUnsignedLongLong(request(self)->op.number);
}

static PyObject *get_settled(PyObject *self, void *Py_UNUSED(closure))
{
    return PyBool_FromLong(request(self)->settled);
}

static int set_settled(PyObject *self, PyObject *value, void *Py_UNUSED(closure))
{
    request(self)->settled = value == Py_True;
    return 0;
}

static PyObject **field_at(PyObject *self, void *offset)
{
    return (PyObject **)((char *)request(self) + (size_t)offset);
}

static PyObject *get_field(PyObject *self, void *offset)
{
    PyObject *value = *field_at(self, offset);
    return Py_NewRef(value ? value : Py_None);
}

static int set_field(PyObject *self, PyObject *value, void *offset)
{
    Py_XSETREF(*field_at(self, offset), Py_XNewRef(value));
    return 0;
}

/* All views of a request share its dict, and so the lock that Python keeps there. */
static PyObject *get_dict(PyObject *self, void *closure)
{
    return PyObject_GenericGetDict((PyObject *)request(self), closure);
}

static int traverse(PyObject *self, visitproc visit, void *arg)
{
    Py_VISIT(Py_TYPE(self));
    Py_VISIT(request(self));
    return 0;
}

static void dealloc(PyObject *self)
{
    PyObject_GC_UnTrack(self);
    Py_DECREF(request(self));
    PyObject_GC_Del(self);
    Py_DECREF(StateType);
}

static PyMethodDef methods[] = {
    {"result", result, METH_NOARGS, NULL},
    {"needs", needs, METH_NOARGS, NULL},
    {"withdraw", withdraw, METH_NOARGS, NULL},
    {"detach", detach, METH_NOARGS, NULL},
    {"release", release, METH_NOARGS, NULL},
    {"mismatched_buffer", mismatched_buffer, METH_NOARGS, NULL},
    {0},
};

static PyGetSetDef properties[] = {
    {.name = "membership", .get = get_membership},
    {.name = "finished", .get = get_finished},
    {.name = "failure", .get = get_failure},
    {.name = "signature", .get = get_signature},
    {.name = "place", .get = get_place},
    {.name = "address", .get = get_address},
    {.name = "envelope", .get = get_envelope},
    {.name = "owes_out", .get = get_owes_out},
    {.name = "number", .get = get_number},
    {.name = "settled", .get = get_settled, .set = set_settled},
    {.name = "then", .get = get_field, .closure = (void *)offsetof(RequestObject, then)},
    {.name = "value", .get = get_field, .set = set_field, .closure = (void *)offsetof(RequestObject, value)},
    {.name = "error", .get = get_field, .set = set_field, .closure = (void *)offsetof(RequestObject, error)},
    {.name = "__dict__", .get = get_dict},
    {0},
};

PyTypeObject *make_state_type(PyObject *base)
{
    static PyType_Slot slots[] = {
        {Py_tp_dealloc, dealloc}, {Py_tp_traverse, traverse}, {Py_tp_methods, methods}, {Py_tp_getset, properties}, {0},
    };
    static PyType_Spec specification = {
        .name = "collectives._engine._native.RequestState",
        .basicsize = sizeof(StateObject),
        .flags = Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_DISALLOW_INSTANTIATION,
        .slots = slots,
    };
    return (PyTypeObject *)PyType_FromSpecWithBases(&specification, base);
}
