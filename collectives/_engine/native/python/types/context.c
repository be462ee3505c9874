/* A group, as the entry holds it. Its methods are those of `Context` in _core/entry/context.py. */
#include "../binding.h"

enum { FEWEST_TO_PRUNE = 8 };

/* Arguments */

bool has_arguments(Py_ssize_t count, Py_ssize_t least, Py_ssize_t most)
{
    return (count >= least && count <= most) ||
           refused(PyErr_Format(PyExc_TypeError, "the call takes %zd arguments, not %zd", least, count));
}

bool read_rank(ContextObject *self, PyObject *value, const char *name, int *rank)
{
    int overflow;
    long number = PyLong_CheckExact(value) ? PyLong_AsLongAndOverflow(value, &overflow) : -1;
    if (number < 0 || number >= self->size) {
        PyObject *checked = PyObject_CallFunction(hooks.check_rank, "Osi", value, name, self->size);
        number = checked ? PyLong_AsLong(checked) : -1;
        Py_XDECREF(checked);
    }
    *rank = number;
    return number >= 0;
}

bool context_is_usable(ContextObject *self, PyObject *name)
{
    if (self->group && !self->group->failed && is_own_engine(self->owner))
        return true;
    return refused(self->membership ? PyObject_CallMethod(self->membership, "require_usable", "O", name)
                                    : PyErr_Format(PyExc_ValueError, "this group is closed"));
}

/* Requests that go on even if they are dropped */

void context_release(ContextObject *self, RequestObject *request)
{
    if (!request->retained)
        return;
    request->retained = false;
    TAILQ_REMOVE(&self->retained, request, in_retained);
    self->retained_count--;
    Py_DECREF(request);
}

static PyObject *retained_requests(ContextObject *self)
{
    PyObject *requests = PyList_New(0);
    RequestObject *request;
    TAILQ_FOREACH (request, &self->retained, in_retained)
        if (requests && PyList_Append(requests, (PyObject *)request))
            Py_CLEAR(requests);
    return requests;
}

/* The views are made afterwards, since making one may run a finalizer that changes the queue. */
static PyObject *retained(PyObject *self, PyObject *Py_UNUSED(nothing))
{
    PyObject *list = retained_requests((ContextObject *)self);
    for (Py_ssize_t i = 0; list && i < PyList_GET_SIZE(list); i++) {
        PyObject *state = state_of((RequestObject *)PyList_GET_ITEM(list, i));
        if (!state || PyList_SetItem(list, i, state))
            Py_CLEAR(list);
    }
    return list;
}

/* Lets go of those that are done. Python sees to the ones that have yet to fill their `out`. */
static bool prune(ContextObject *self)
{
    PyObject *requests = retained_requests(self);
    for (Py_ssize_t i = 0; requests && i < PyList_GET_SIZE(requests); i++) {
        RequestObject *request = (RequestObject *)PyList_GET_ITEM(requests, i);
        if (request->op.done && !owes_out(request)) {
            context_release(self, request);
        } else if (request->op.done) {
            PyObject *retired = PyObject_CallMethod(hooks.RequestState, "retire", "N", state_of(request));
            if (!retired)
                Py_CLEAR(requests);
            Py_XDECREF(retired);
        }
    }
    self->prune_at = 2 * self->retained_count + FEWEST_TO_PRUNE;
    Py_XDECREF(requests);
    return requests != NULL;
}

bool context_retain(ContextObject *self, RequestObject *request)
{
    if (request->op.done && !owes_out(request))
        return true;
    if (self->retained_count >= self->prune_at && !prune(self))
        return false;
    request->retained = true;
    Py_INCREF(request);
    TAILQ_INSERT_TAIL(&self->retained, request, in_retained);
    self->retained_count++;
    return true;
}

/* Its life */

static int *read_members(const struct engine *engine, PyObject *members)
{
    int size = PyTuple_GET_SIZE(members), *ranks = calloc(size + 1, sizeof *ranks);
    for (int i = 0; ranks && i < size; i++) {
        ranks[i] = PyLong_AsLong(PyTuple_GET_ITEM(members, i));
        if (ranks[i] < 0 || ranks[i] >= engine->size) {
            free(ranks);
            return (int *)PyErr_Format(PyExc_ValueError, "no such rank");
        }
    }
    return ranks ? ranks : (int *)PyErr_NoMemory();
}

/* Context(engine, group's id, members, membership, planner) */
static PyObject *new_context(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords))
{
    EngineObject *owner;
    unsigned long long id;
    PyObject *members, *membership, *planner;
    if (!PyArg_ParseTuple(args, "O!KO!OO", &EngineType, &owner, &id, &PyTuple_Type, &members, &membership, &planner))
        return NULL;
    int *ranks = read_members(owner->engine, members);
    ContextObject *self = ranks ? (ContextObject *)PyType_GenericAlloc(type, 0) : NULL;
    if (!self) {
        free(ranks);
        return NULL;
    }
    self->owner = (EngineObject *)Py_NewRef(owner);
    self->membership = Py_NewRef(membership);
    self->planner = Py_NewRef(planner);
    self->size = PyTuple_GET_SIZE(members);
    TAILQ_INIT(&self->retained);

    struct engine *engine = enter(owner);
    struct group *group = group_get(engine, id);
    if (group && !group->ranks) {
        group_open(engine, group, ranks, self->size);
        self->group = group;
    }
    engine_unlock(engine);
    if (self->group)
        return (PyObject *)self;
    free(ranks);
    Py_DECREF(self);
    return group ? PyErr_Format(PyExc_ValueError, "this group has been made before") : PyErr_NoMemory();
}

static int traverse(PyObject *object, visitproc visit, void *arg)
{
    ContextObject *self = (ContextObject *)object;
    RequestObject *request;
    TAILQ_FOREACH (request, &self->retained, in_retained)
        Py_VISIT(request);
    Py_VISIT(self->membership);
    return 0;
}

static int clear(PyObject *object)
{
    ContextObject *self = (ContextObject *)object;
    while (!TAILQ_EMPTY(&self->retained))
        context_release(self, TAILQ_FIRST(&self->retained));
    Py_CLEAR(self->membership);
    return 0;
}

static void dealloc(PyObject *object)
{
    ContextObject *self = (ContextObject *)object;
    PyObject_GC_UnTrack(self);
    clear(object);
    history_clear(&self->history);
    Py_DECREF(self->planner);
    Py_DECREF(self->owner);
    PyObject_GC_Del(self);
}

static PyObject *departure(PyObject *object, PyObject *args)
{
    ContextObject *self = (ContextObject *)object;
    int rank;
    if (!PyArg_ParseTuple(args, "i", &rank))
        return NULL;
    struct engine *engine = enter(self->owner);
    bool known = self->group && rank >= 0 && rank < engine->size;
    enum fault fault = known ? group_cannot_receive(engine, self->group, rank, MESSAGES) : NO_FAULT;
    engine_unlock(engine);
    return PyLong_FromLong(fault);
}

static PyObject *history(PyObject *object, PyObject *Py_UNUSED(nothing))
{
    return history_tuple(&((ContextObject *)object)->history);
}

static PyObject *revoke_group(PyObject *object, PyObject *Py_UNUSED(nothing))
{
    ContextObject *self = (ContextObject *)object;
    struct engine *engine = enter(self->owner);
    if (self->group)
        group_fail(engine, self->group, REVOKED);
    engine_keep_going(engine);
    engine_unlock(engine);
    Py_RETURN_NONE;
}

static PyObject *close_group(PyObject *object, PyObject *Py_UNUSED(nothing))
{
    ContextObject *self = (ContextObject *)object;
    struct engine *engine = enter(self->owner);
    if (self->group)
        group_close(engine, self->group);
    self->group = NULL;
    engine_poll_all(engine, true); /* the members' notices let earlier groups be forgotten */
    engine_keep_going(engine);
    engine_unlock(engine);
    while (!TAILQ_EMPTY(&self->retained))
        context_release(self, TAILQ_FIRST(&self->retained));
    Py_RETURN_NONE;
}

static PyObject *get_failure(PyObject *object, void *Py_UNUSED(closure))
{
    struct group *group = ((ContextObject *)object)->group;
    return !group ? failure_tuple(REVOKED) : group->failed ? failure_tuple(group->failure) : Py_NewRef(Py_None);
}

static PyObject *get_planner(PyObject *object, void *Py_UNUSED(closure))
{
    return Py_NewRef(((ContextObject *)object)->planner);
}

// clang-format off
#define ENTRY(name) {#name, (PyCFunction)(void (*)(void))call_##name, METH_FASTCALL, NULL}
// clang-format on

static PyMethodDef methods[] = {
    ENTRY(collective),
    ENTRY(blocks),
    ENTRY(send),
    ENTRY(recv),
    ENTRY(sendrecv),
    ENTRY(probe),
    ENTRY(run_bytes),
    ENTRY(run_byte_blocks),
    ENTRY(send_bytes),
    ENTRY(recv_bytes),
    ENTRY(sendrecv_bytes),
    ENTRY(probe_bytes),
    {"retained", retained, METH_NOARGS, NULL},
    {"departure", departure, METH_VARARGS, NULL},
    {"history", history, METH_NOARGS, NULL},
    {"revoke", revoke_group, METH_NOARGS, NULL},
    {"close", close_group, METH_NOARGS, NULL},
    {0},
};

static PyGetSetDef properties[] = {
    {.name = "failure", .get = get_failure},
    {.name = "planner", .get = get_planner},
    {0},
};

PyTypeObject ContextType = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "collectives._engine._native.Context",
    .tp_basicsize = sizeof(ContextObject),
    .tp_flags = Py_TPFLAGS_HAVE_GC,
    .tp_new = new_context,
    .tp_dealloc = dealloc,
    .tp_traverse = traverse,
    .tp_clear = clear,
    .tp_methods = methods,
    .tp_getset = properties,
};
