/* Reads a `Plan` of _schedules/plans.py into the engine's own structs. */
#include "../binding.h"

static bool refuse(const char *reason)
{
    return refused(PyErr_Format(PyExc_ValueError, "unusable plan: %s", reason));
}

static bool read_span(PyObject *tuple, struct span *span)
{
    int partial;
    if (!PyArg_ParseTuple(tuple, "iIIIp", &span->buffer, &span->first, &span->last, &span->parts, &partial))
        return false;
    span->partial = partial;
    return (span->buffer >= (span->parts == WHOLE ? 0 : STAGING) && span->first <= span->last) ||
           refuse("no such span");
}

static bool read_operand(struct plan *plan, enum instruction_kind kind, PyObject *tuple, struct operand *operand)
{
    PyObject *span;
    if (!PyArg_ParseTuple(tuple, "iO!", &operand->peer, &PyTuple_Type, &span) || !read_span(span, &operand->span))
        return false;
    if (operand->peer < (kind == SEND || kind == RECV ? 0 : LOCAL) || operand->peer >= plan->size)
        return refuse("no such peer");
    if (operand->peer != LOCAL && kind != SEND)
        plan->hears[operand->peer] = plan->hears_any = true;
    if (operand->span.buffer >= (int)plan->buffer_count)
        plan->buffer_count = operand->span.buffer + 1;
    return true;
}

static bool read_instruction(struct plan *plan, PyObject *tuple, struct instruction *instruction)
{
    int kind, offered;
    PyObject *operands;
    if (!PyArg_ParseTuple(tuple, "iiO!IpI", &kind, &instruction->delay, &PyList_Type, &operands,
                          &instruction->contributors, &offered, &instruction->multicast))
        return false;
    Py_ssize_t count = PyList_GET_SIZE(operands);
    bool folds = kind == FOLD && count >= 2 && count <= plan->size + 1;
    if (!folds && !(kind == COPY && count == 2) && !((kind == SEND || kind == RECV) && count == 1))
        return refuse("no such instruction");
    plan->folds |= folds;
    instruction->kind = kind;
    instruction->offered = offered;
    instruction->operand_count = count;
    if (!(instruction->operands = calloc(count, sizeof *instruction->operands)))
        return refused(PyErr_NoMemory());
    for (Py_ssize_t i = 0; i < count; i++)
        if (!read_operand(plan, kind, PyList_GET_ITEM(operands, i), &instruction->operands[i]))
            return false;
    instruction->extent = instruction->operands[kind == COPY].span;
    return true;
}

static bool read_phase(struct plan *plan, PyObject *phase)
{
    if (!PyList_Check(phase) || !PyList_GET_SIZE(phase))
        return refuse("a phase is empty");
    size_t first = plan->instruction_count, count = PyList_GET_SIZE(phase);
    struct instruction *longer = realloc(plan->instructions, (first + count) * sizeof *longer);
    if (!longer)
        return refused(PyErr_NoMemory());
    memset(longer + first, 0, count * sizeof *longer);
    plan->instructions = longer;
    plan->instruction_count += count;
    longer[first + count - 1].ends_phase = true;
    for (size_t i = 0; i < count; i++)
        if (!read_instruction(plan, PyList_GET_ITEM(phase, i), &longer[first + i]))
            return false;
    return true;
}

static bool read_plan(PyObject *args, struct plan *plan)
{
    PyObject *phases, *staging;
    unsigned long long chunk_bytes;
    if (!PyArg_ParseTuple(args, "(O!KIO!)i", &PyList_Type, &phases, &chunk_bytes, &plan->carries, &PyTuple_Type,
                          &staging, &plan->size) ||
        !read_span(staging, &plan->staging))
        return false;
    plan->chunk_bytes = chunk_bytes;
    if (!(plan->hears = calloc(plan->size, sizeof *plan->hears)))
        return refused(PyErr_NoMemory());
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(phases); i++)
        if (!read_phase(plan, PyList_GET_ITEM(phases, i)))
            return false;
    return true;
}

/* Plan(plan, size of the group) */
static PyObject *new_plan(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords))
{
    PlanObject *self = (PlanObject *)PyType_GenericAlloc(type, 0);
    if (self && !read_plan(args, &self->plan))
        Py_CLEAR(self);
    return (PyObject *)self;
}

static void dealloc(PyObject *object)
{
    PlanObject *self = (PlanObject *)object;
    for (size_t i = 0; i < self->plan.instruction_count; i++)
        free(self->plan.instructions[i].operands);
    free(self->plan.instructions);
    free(self->plan.hears);
    PyObject_Free(self);
}

PyTypeObject PlanType = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "collectives._engine._native.Plan",
    .tp_basicsize = sizeof(PlanObject),
    .tp_new = new_plan,
    .tp_dealloc = dealloc,
};
