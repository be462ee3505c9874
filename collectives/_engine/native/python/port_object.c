/* A group, as Python holds it: starts operations, and keeps the history of its collectives. */
#include "binding.h"

enum { HISTORY = 1024 };

PyObject *port_open(EngineObject *owner, uint64_t id, PyObject *members)
{
    int size = PyTuple_GET_SIZE(members), *ranks = calloc(size + 1, sizeof *ranks);
    if (!ranks)
        return PyErr_NoMemory();
    for (int i = 0; i < size && !PyErr_Occurred(); i++) {
        ranks[i] = PyLong_AsLong(PyTuple_GET_ITEM(members, i));
        if (ranks[i] < 0 || ranks[i] >= owner->engine->size)
            PyErr_SetString(PyExc_ValueError, "no such rank");
    }
    PortObject *self = PyErr_Occurred() ? NULL : (PortObject *)PyType_GenericAlloc(&PortType, 0);
    if (!self) {
        free(ranks);
        return NULL;
    }
    self->owner = (EngineObject *)Py_NewRef(owner);

    struct engine *engine = enter(owner);
    struct group *group = group_get(engine, id);
    if (group && !group->ranks) {
        group_open(engine, group, ranks, size);
        self->group = group;
    }
    engine_unlock(engine);
    if (self->group)
        return (PyObject *)self;
    free(ranks);
    Py_DECREF(self);
    return group ? PyErr_Format(PyExc_ValueError, "this group has been made before") : PyErr_NoMemory();
}

static bool is_same_site(const struct run *run, PyObject *where, int instruction)
{
    if (run->where == where)
        return run->instruction == instruction;
    return PyUnicode_Check(where) && PyUnicode_Check(run->where) && !PyUnicode_Compare(where, run->where);
}

bool port_record(PortObject *self, PlanObject *plan, PyObject *where, int instruction)
{
    if (!self->runs && !(self->runs = malloc(HISTORY * sizeof *self->runs)))
        return PyErr_NoMemory() != NULL;
    self->calls++;
    self->digest = (self->digest ^ self->digest >> 29 ^ plan->plan.check) * 0x9e3779b97f4a7c15;

    struct run *run = &self->runs[(self->run_count - 1) % HISTORY];
    if (self->run_count && run->label == plan->label && is_same_site(run, where, instruction)) {
        run->repeats++;
        return true;
    }
    run = &self->runs[self->run_count % HISTORY];
    struct run oldest = self->run_count++ >= HISTORY ? *run : (struct run){0};
    *run = (struct run){self->calls, 1, Py_NewRef(plan->label), Py_NewRef(where), instruction};
    Py_XDECREF(oldest.label);
    Py_XDECREF(oldest.where);
    return true;
}

static void dealloc(PyObject *object)
{
    PortObject *self = (PortObject *)object;
    for (uint64_t i = 0; i < smaller(self->run_count, HISTORY); i++) {
        Py_DECREF(self->runs[i].label);
        Py_DECREF(self->runs[i].where);
    }
    free(self->runs);
    Py_DECREF(self->owner);
    PyObject_Free(self);
}

static bool set_buffer(OperationObject *operation, size_t index, PyObject *array, PyObject *description)
{
    if ((array != Py_None && !(PyArray_Check(array) && PyArray_IS_C_CONTIGUOUS((PyArrayObject *)array))) ||
        !PyBytes_Check(description) || PyBytes_GET_SIZE(description) > LONGEST_DESCRIPTION) {
        PyErr_SetString(PyExc_TypeError, "a buffer must be a C-ordered array or None, with a short description");
        return false;
    }
    operation_set_buffer(operation, index, array == Py_None ? NULL : (PyArrayObject *)array, description);
    return true;
}

static PyObject *start(PyObject *object, PyObject *args)
{
    PortObject *self = (PortObject *)object;
    PlanObject *plan;
    PyObject *buffers, *descriptions, *site;
    if (!PyArg_ParseTuple(args, "O!OOU", &PlanType, &plan, &buffers, &descriptions, &site))
        return NULL;
    Py_ssize_t count = PyObject_Length(buffers);
    OperationObject *operation = count < 0 ? NULL : operation_new(self, OP_COLLECTIVE, count + 1);
    if (!operation)
        return NULL;
    operation->op.plan = &plan->plan;
    operation->held[0] = Py_NewRef(plan);
    bool ready = (operation->held[1] = buffers = PySequence_Tuple(buffers)) &&
                 (operation->held[2] = descriptions = PySequence_Tuple(descriptions));
    if (ready && (PyTuple_GET_SIZE(descriptions) != count || plan->plan.buffer_count > (size_t)count + 1))
        ready = PyErr_Format(PyExc_ValueError, "the plan needs other buffers") != NULL;
    for (Py_ssize_t i = 0; ready && i < count; i++)
        ready = set_buffer(operation, i + 1, PyTuple_GET_ITEM(buffers, i), PyTuple_GET_ITEM(descriptions, i));
    if (!ready || !port_record(self, plan, site, 0) || !operation_post(self, operation, NULL))
        Py_CLEAR(operation);
    return (PyObject *)operation;
}

static PyObject *transfer(PyObject *object, enum op_kind kind, PyObject *array, PyObject *description, int peer,
                          int tag)
{
    PortObject *self = (PortObject *)object;
    if (peer < (kind == OP_SEND ? 0 : WILDCARD) || peer >= self->owner->engine->size)
        return PyErr_Format(PyExc_ValueError, "no such rank");
    OperationObject *operation = operation_new(self, kind, 1);
    if (!operation)
        return NULL;
    operation->op.peer = peer;
    operation->op.tag = tag;
    operation->held[0] = Py_XNewRef(array);
    operation->held[1] = Py_XNewRef(description);
    if ((kind != OP_PROBE && !set_buffer(operation, 0, array, description)) || !operation_post(self, operation, NULL))
        Py_CLEAR(operation);
    return (PyObject *)operation;
}

static PyObject *send_message(PyObject *self, PyObject *args)
{
    PyObject *data, *description;
    int dest, tag;
    if (!PyArg_ParseTuple(args, "O!Oii", &PyArray_Type, &data, &description, &dest, &tag))
        return NULL;
    return transfer(self, OP_SEND, data, description, dest, tag);
}

static PyObject *receive_message(PyObject *self, PyObject *args)
{
    PyObject *out, *expected;
    int source, tag;
    if (!PyArg_ParseTuple(args, "OOii", &out, &expected, &source, &tag))
        return NULL;
    return transfer(self, OP_RECV, out, expected, source, tag);
}

static PyObject *probe(PyObject *self, PyObject *args)
{
    int source, tag;
    return PyArg_ParseTuple(args, "ii", &source, &tag) ? transfer(self, OP_PROBE, NULL, NULL, source, tag) : NULL;
}

static PyObject *departure(PyObject *object, PyObject *args)
{
    PortObject *self = (PortObject *)object;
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
    PortObject *self = (PortObject *)object;
    /* Making tuples can start a garbage collection, which could let another thread add to the history. */
    int collecting = PyGC_Disable();
    uint64_t count = smaller(self->run_count, HISTORY);
    PyObject *runs = PyList_New(count);
    for (uint64_t i = 0; runs && i < count; i++) {
        const struct run *run = &self->runs[(self->run_count - count + i) % HISTORY];
        PyObject *item = Py_BuildValue("KKOOi", (unsigned long long)run->first, (unsigned long long)run->repeats,
                                       run->label, run->where, run->instruction);
        if (item)
            PyList_SET_ITEM(runs, i, item);
        else
            Py_CLEAR(runs);
    }
    PyObject *result = Py_BuildValue("KKN", (unsigned long long)self->calls, (unsigned long long)self->digest, runs);
    if (collecting)
        PyGC_Enable();
    return result;
}

static PyObject *give_up(PyObject *object, PyObject *Py_UNUSED(nothing))
{
    PortObject *self = (PortObject *)object;
    struct engine *engine = enter(self->owner);
    if (self->group)
        group_fail(engine, self->group, GIVEN_UP);
    engine_keep_going(engine);
    engine_unlock(engine);
    Py_RETURN_NONE;
}

static PyObject *close_group(PyObject *object, PyObject *Py_UNUSED(nothing))
{
    PortObject *self = (PortObject *)object;
    struct engine *engine = enter(self->owner);
    if (self->group)
        group_close(engine, self->group);
    self->group = NULL;
    engine_look_around(engine, true); /* the members' aborts let earlier groups be forgotten */
    engine_keep_going(engine);
    engine_unlock(engine);
    Py_RETURN_NONE;
}

static PyObject *get_failure(PyObject *object, void *Py_UNUSED(closure))
{
    struct group *group = ((PortObject *)object)->group;
    return !group ? failure_tuple(GIVEN_UP) : group->failed ? failure_tuple(group->failure) : Py_NewRef(Py_None);
}

static PyMethodDef methods[] = {
    {"start", start, METH_VARARGS, NULL},
    {"send", send_message, METH_VARARGS, NULL},
    {"recv", receive_message, METH_VARARGS, NULL},
    {"probe", probe, METH_VARARGS, NULL},
    {"departure", departure, METH_VARARGS, NULL},
    {"history", history, METH_NOARGS, NULL},
    {"give_up", give_up, METH_NOARGS, NULL},
    {"close", close_group, METH_NOARGS, NULL},
    {0},
};

static PyGetSetDef properties[] = {{.name = "failure", .get = get_failure}, {0}};

PyTypeObject PortType = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "collectives._engine._native.Port",
    .tp_basicsize = sizeof(PortObject),
    .tp_dealloc = dealloc,
    .tp_methods = methods,
    .tp_getset = properties,
};
