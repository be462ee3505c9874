/* A request: an operation, together with the Python objects whose memory it uses. Dropping it cancels it.
 * All that is slow or rare is left to Python, which sees the request through state.c. */
#include "../binding.h"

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

static PyObject *get_state(PyObject *self, void *Py_UNUSED(closure))
{
    return state_of((RequestObject *)self);
}

static PyMethodDef methods[] = {
    {"wait", (PyCFunction)(void (*)(void))request_wait, METH_FASTCALL | METH_KEYWORDS,
     "wait($self, /, timeout=None)\n--\n\n"},
    {"done", request_done, METH_NOARGS, NULL},
    {0},
};

static PyGetSetDef properties[] = {
    {.name = "_state", .get = get_state},
    {.name = "__dict__", .get = PyObject_GenericGetDict},
    {0},
};

static PyMemberDef members[] = {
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
