/* Reads a `Plan` of _schedules/plans.py into the engine's own form. */
#include "binding.h"

static bool refuse(const char *reason)
{
    PyErr_Format(PyExc_ValueError, "unusable plan: %s", reason);
    return false;
}

static bool read_operand(const struct engine *engine, struct plan *plan, enum instruction_kind kind, PyObject *tuple,
                         struct operand *operand)
{
    unsigned long long offset, stride, width;
    if (!PyArg_ParseTuple(tuple, "iiKKK", &operand->peer, &operand->buffer, &offset, &stride, &width))
        return false;
    operand->offset = offset;
    operand->stride = stride;
    operand->width = width;
    if (operand->peer < (kind == SEND || kind == RECV ? 0 : LOCAL) || operand->peer >= engine->size ||
        operand->buffer < 0)
        return refuse("no such peer or buffer");
    if (width * plan->chunk > engine->frame_bytes)
        return refuse("a chunk does not fit a frame");
    if (operand->peer != LOCAL && kind != SEND)
        plan->hears[operand->peer] = plan->hears_any = true;
    if ((size_t)operand->buffer >= plan->buffer_count)
        plan->buffer_count = operand->buffer + 1;
    return true;
}

static bool read_instruction(const struct engine *engine, struct plan *plan, PyObject *tuple,
                             struct instruction *instruction)
{
    int kind, offered;
    long long delay, length;
    PyObject *operands;
    if (!PyArg_ParseTuple(tuple, "iLLIO!pI", &kind, &delay, &length, &instruction->contributors, &PyList_Type,
                          &operands, &offered, &instruction->posting))
        return false;
    Py_ssize_t count = PyList_GET_SIZE(operands);
    bool folds = kind == FOLD && plan->kernel.combine && count >= 2 && count <= engine->size + 1;
    if (!folds && !(kind == COPY && count == 2) && !((kind == SEND || kind == RECV) && count == 1))
        return refuse("no such instruction or kernel");
    instruction->kind = kind;
    instruction->offered = offered;
    instruction->delay = delay;
    instruction->length = length;
    instruction->operand_count = count;
    if (!(instruction->operands = calloc(count, sizeof *instruction->operands)))
        return PyErr_NoMemory() != NULL;
    for (Py_ssize_t i = 0; i < count; i++)
        if (!read_operand(engine, plan, kind, PyList_GET_ITEM(operands, i), &instruction->operands[i]))
            return false;
    return true;
}

static bool read_plan(const struct engine *engine, PyObject *tuple, struct plan *plan)
{
    PyObject *instructions;
    unsigned long long chunk, scratch;
    const char *dtype, *op;
    if (!PyArg_ParseTuple(tuple, "O!KKss", &PyList_Type, &instructions, &chunk, &scratch, &dtype, &op))
        return false;
    if (*op && !kernel_find(&plan->kernel, dtype, op))
        return refuse("no such kernel");
    size_t count = PyList_GET_SIZE(instructions);
    plan->chunk = chunk;
    plan->scratch = scratch;
    plan->hears = calloc(engine->size, sizeof *plan->hears);
    plan->instructions = calloc(count + 1, sizeof *plan->instructions);
    if (!plan->hears || !plan->instructions)
        return PyErr_NoMemory() != NULL;
    plan->instruction_count = count;
    for (size_t i = 0; i < count; i++)
        if (!read_instruction(engine, plan, PyList_GET_ITEM(instructions, i), &plan->instructions[i]))
            return false;
    return true;
}

PyObject *plan_load(const struct engine *engine, PyObject *plan, uint64_t check, PyObject *label)
{
    PlanObject *self = PyObject_New(PlanObject, &PlanType);
    if (!self)
        return NULL;
    self->plan = (struct plan){.check = check};
    self->label = Py_NewRef(label);
    if (!read_plan(engine, plan, &self->plan))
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
    Py_DECREF(self->label);
    PyObject_Free(self);
}

PyTypeObject PlanType = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "collectives._engine._native.Plan",
    .tp_basicsize = sizeof(PlanObject),
    .tp_dealloc = dealloc,
};
