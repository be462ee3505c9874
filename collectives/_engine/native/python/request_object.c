/* A request: an operation, together with the Python objects whose memory it uses. Dropping it cancels it.
 * Its base class, in _core/entry/requests.py, has all that is slow or rare. */
#include "binding.h"

#include <structmember.h>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(start, size)
#define ASAN_UNPOISON_MEMORY_REGION(start, size)
#endif

/* A request is too large for Python's own allocator, and malloc and free would take a fifth of a small call. */
enum { MOST_SPARES = 256 };
static RequestObject *spares[MOST_SPARES];
static int spare_count;

static RequestObject *allocate(void)
{
    if (!spare_count)
        return (RequestObject *)PyType_GenericAlloc(RequestType, 0);
    PyObject *spare = (PyObject *)spares[--spare_count];
    ASAN_UNPOISON_MEMORY_REGION(spare, sizeof(RequestObject));
    memset(spare + 1, 0, RequestType->tp_basicsize - sizeof *spare);
    PyObject_GC_Track(PyObject_Init(spare, RequestType));
    return (RequestObject *)spare;
}

RequestObject *request_new(ContextObject *context, enum op_kind kind, enum content content)
{
    RequestObject *self = allocate();
    if (!self)
        return NULL;
    self->context = (ContextObject *)Py_NewRef(context);
    self->content = content;
    self->signature.axes = -1;
    self->op.kind = kind;
    self->op.buffers = self->inline_buffers;
    self->slots = self->inline_slots;
    return self;
}

bool request_grow(RequestObject *self, size_t buffer_count)
{
    if (buffer_count > INLINE_BUFFERS) {
        struct buffer *buffers = PyMem_Calloc(buffer_count, sizeof *buffers + sizeof *self->slots);
        if (!buffers)
            return refused(PyErr_NoMemory());
        self->op.buffers = buffers;
        self->slots = (struct slot *)(buffers + buffer_count);
    }
    self->op.buffer_count = buffer_count;
    return true;
}

void request_cancel(RequestObject *self)
{
    if (self->sending)
        request_cancel((RequestObject *)self->sending);
    if (!self->posted || self->op.done || !is_own_engine(self->context->owner))
        return;
    struct engine *engine = enter(self->context->owner);
    engine_cancel(engine, &self->op);
    engine_keep_going(engine);
    engine_unlock(engine);
}

static int traverse(PyObject *object, visitproc visit, void *arg)
{
    RequestObject *self = (RequestObject *)object;
    PyObject *held[] = {(PyObject *)Py_TYPE(self),
                        (PyObject *)self->context,
                        self->out,
                        self->model,
                        self->sending,
                        self->result,
                        self->then,
                        self->value,
                        self->error,
                        self->dict};
    for (size_t i = 0; i < sizeof held / sizeof *held; i++)
        Py_VISIT(held[i]);
    return 0;
}

/* What the engine uses is held by the slots, which cannot lead back here, and stay until the end. */
static int clear(PyObject *object)
{
    RequestObject *self = (RequestObject *)object;
    Py_CLEAR(self->out);
    Py_CLEAR(self->model);
    Py_CLEAR(self->result);
    Py_CLEAR(self->then);
    Py_CLEAR(self->value);
    Py_CLEAR(self->error);
    Py_CLEAR(self->dict);
    return 0;
}

static void dealloc(PyObject *object)
{
    RequestObject *self = (RequestObject *)object;
    PyObject_GC_UnTrack(self);
    request_cancel(self);
    if (self->weak_references)
        PyObject_ClearWeakRefs(object);
    clear(object);
    for (size_t i = 0; i < self->op.buffer_count; i++) {
        buffer_free(&self->op.buffers[i]);
        Py_XDECREF(self->slots[i].owner);
        Py_XDECREF(self->slots[i].view);
    }
    if (self->op.buffers != self->inline_buffers)
        PyMem_Free(self->op.buffers);
    signature_clear(&self->signature);
    Py_XDECREF(self->site.where);
    Py_XDECREF(self->sending);
    Py_DECREF(self->context);
    if (spare_count < MOST_SPARES) {
        spares[spare_count++] = self;
        ASAN_POISON_MEMORY_REGION(self, sizeof *self);
    } else {
        PyObject_GC_Del(self);
    }
    Py_DECREF(RequestType);
}

static RequestObject *request(PyObject *self)
{
    return (RequestObject *)self;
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

static PyObject *cancel(PyObject *self, PyObject *Py_UNUSED(nothing))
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
    return Py_BuildValue("y#KO", buffer->described ? buffer->description : "", (Py_ssize_t)buffer->described,
                         (unsigned long long)buffer->size, out ? out : Py_None);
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

static PyMethodDef methods[] = {
    {"wait", (PyCFunction)(void (*)(void))request_wait, METH_FASTCALL | METH_KEYWORDS,
     "wait($self, /, timeout=None)\n--\n\n"},
    {"done", request_done, METH_NOARGS, NULL},
    {"_result", result, METH_NOARGS, NULL},
    {"_needs", needs, METH_NOARGS, NULL},
    {"_withdraw", withdraw, METH_NOARGS, NULL},
    {"_cancel", cancel, METH_NOARGS, NULL},
    {"_release", release, METH_NOARGS, NULL},
    {"_mismatched_buffer", mismatched_buffer, METH_NOARGS, NULL},
    {0},
};

static PyGetSetDef properties[] = {
    {.name = "_membership", .get = get_membership},
    {.name = "_finished", .get = get_finished},
    {.name = "_failure", .get = get_failure},
    {.name = "_signature", .get = get_signature},
    {.name = "_place", .get = get_place},
    {.name = "_address", .get = get_address},
    {.name = "_envelope", .get = get_envelope},
    {.name = "_owes_out", .get = get_owes_out},
    {.name = "__dict__", .get = PyObject_GenericGetDict},
    {0},
};

static PyMemberDef members[] = {
    {"_number", T_ULONGLONG, offsetof(RequestObject, op.number), READONLY, NULL},
    {"_then", T_OBJECT, offsetof(RequestObject, then), READONLY, NULL},
    {"_settled", T_BOOL, offsetof(RequestObject, settled), 0, NULL},
    {"_value", T_OBJECT, offsetof(RequestObject, value), 0, NULL},
    {"_error", T_OBJECT, offsetof(RequestObject, error), 0, NULL},
    {"__dictoffset__", T_PYSSIZET, offsetof(RequestObject, dict), READONLY, NULL},
    {"__weaklistoffset__", T_PYSSIZET, offsetof(RequestObject, weak_references), READONLY, NULL},
    {0},
};

PyTypeObject *make_request_type(PyObject *base)
{
    static PyType_Slot slots[] = {
        {Py_tp_dealloc, dealloc},
        {Py_tp_traverse, traverse},
        {Py_tp_clear, clear},
        {Py_tp_methods, methods},
        {Py_tp_getset, properties},
        {Py_tp_members, members},
        {0},
    };
    static PyType_Spec specification = {
        .name = "collectives.Request",
        .basicsize = sizeof(RequestObject),
        .flags = Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_DISALLOW_INSTANTIATION,
        .slots = slots,
    };
    return (PyTypeObject *)PyType_FromSpecWithBases(&specification, base);
}
