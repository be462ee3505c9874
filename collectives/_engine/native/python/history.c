/* What a report needs to know of a call: its signature and the user's line. Both are kept as they come, and Python
 * makes text of them only when something has gone wrong. */
#include "binding.h"

enum { HISTORY = 1024, FIRST_CAPACITY = 4, CODE_SETS = 32 };

/* Consecutive collectives with one signature and one site. */
struct run {
    uint64_t first, repeats, check;
    struct signature signature;
    struct site site;
};

/* Signatures */

void sign_with_shape(struct signature *signature, const struct element *element, const struct shape *shape)
{
    signature->element = element ? Py_NewRef(element->object) : NULL;
    signature->axes = shape->axes;
    if (shape->axes <= SIGNATURE_AXES)
        for (int axis = 0; axis < shape->axes; axis++)
            signature->shape[axis] = shape->lengths[axis];
    else if (!signature->detail && !(signature->detail = shape_tuple(shape)))
        PyErr_Clear(); /* only a report would miss it */
}

void signature_clear(struct signature *signature)
{
    Py_CLEAR(signature->call);
    Py_CLEAR(signature->element);
    Py_CLEAR(signature->detail);
}

/* As `Signature` in _core/entry/labels.py. */
PyObject *signature_tuple(const struct signature *signature)
{
    bool has_long_shape = signature->detail && PyTuple_CheckExact(signature->detail);
    PyObject *shape = has_long_shape ? Py_NewRef(signature->detail)
                      : signature->axes < 0 || signature->axes > SIGNATURE_AXES
                          ? Py_NewRef(Py_None)
                          : PyArray_IntTupleFromIntp(signature->axes, signature->shape);
    return Py_BuildValue("OONO", signature->call ? signature->call : Py_None,
                         signature->element ? signature->element : Py_None, shape,
                         signature->detail && !has_long_shape ? signature->detail : Py_None);
}

/* Sites */

static struct known_code {
    PyObject *code;
    bool is_users;
} codes[CODE_SETS][WAYS];

/* 1 or 0, or -1 with an error. */
static int is_users(PyFrameObject *frame, PyObject *code)
{
    struct known_code *set = codes[set_for((uintptr_t)code, CODE_SETS)];
    for (struct known_code *known = set; known < set + WAYS; known++)
        if (known->code == code)
            return known->is_users;
    PyObject *answer = CALL(hooks.is_users, (PyObject *)frame);
    if (!answer)
        return -1;
    bool users = answer == Py_True;
    Py_DECREF(answer);
    PyObject *oldest = set[WAYS - 1].code;
    MAKE_ROOM(set);
    *set = (struct known_code){Py_NewRef(code), users};
    Py_XDECREF(oldest);
    return users;
}

/* As `call_site` in _core/sites.py. */
bool find_site(struct site *site)
{
    PyFrameObject *frame = (PyFrameObject *)Py_XNewRef(PyEval_GetFrame());
    for (int depth = 0; frame; depth++) {
        Py_XSETREF(site->where, (PyObject *)PyFrame_GetCode(frame));
        site->instruction = PyFrame_GetLasti(frame);
        int found = is_users(frame, site->where);
        PyObject *attributed = NULL;
        if (!found && !depth && !PyContextVar_Get(hooks.attributed_site, NULL, &attributed)) {
            found = PyUnicode_GET_LENGTH(attributed) > 0;
            if (found)
                Py_SETREF(site->where, Py_NewRef(attributed));
            Py_DECREF(attributed);
        }
        Py_SETREF(frame, found ? NULL : PyFrame_GetBack(frame));
    }
    if (!site->where)
        site->where = Py_NewRef(Py_None);
    return !PyErr_Occurred();
}

/* The history */

static bool is_same_site(const struct site *a, const struct site *b)
{
    if (PyUnicode_Check(a->where) && PyUnicode_Check(b->where))
        return a->where == b->where || !PyUnicode_Compare(a->where, b->where);
    return a->where == b->where && a->instruction == b->instruction;
}

static bool continues(const struct run *run, const RequestObject *request)
{
    const struct signature *a = &run->signature, *b = &request->signature;
    return run->check == request->op.collective.check && a->call == b->call && a->element == b->element &&
           a->detail == b->detail && a->axes == b->axes && !memcmp(a->shape, b->shape, sizeof a->shape) &&
           is_same_site(&run->site, &request->site);
}

static void run_clear(struct run *run)
{
    signature_clear(&run->signature);
    Py_CLEAR(run->site.where);
}

bool history_record(struct history *history, const RequestObject *request)
{
    if (history->run_count == history->capacity && history->capacity < HISTORY) {
        uint64_t capacity = history->capacity ? 4 * history->capacity : FIRST_CAPACITY;
        struct run *runs = realloc(history->runs, capacity * sizeof *runs);
        if (!runs)
            return refused(PyErr_NoMemory());
        history->runs = runs;
        history->capacity = capacity;
    }
    uint64_t check = request->op.collective.check;
    history->calls++;
    history->digest = (history->digest ^ history->digest >> 29 ^ check) * 0x9e3779b97f4a7c15;

    struct run *run = history->run_count ? &history->runs[(history->run_count - 1) % HISTORY] : NULL;
    if (run && continues(run, request)) {
        run->repeats++;
        return true;
    }
    run = &history->runs[history->run_count % HISTORY];
    struct run oldest = history->run_count++ >= HISTORY ? *run : (struct run){0};
    *run = (struct run){history->calls, 1, check, request->signature, request->site};
    PyObject *held[] = {run->signature.call, run->signature.element, run->signature.detail, run->site.where};
    for (size_t i = 0; i < sizeof held / sizeof *held; i++)
        Py_XINCREF(held[i]);
    run_clear(&oldest);
    return true;
}

PyObject *history_tuple(const struct history *history)
{
    /* Making tuples can start a garbage collection, which could let another thread add to the history. */
    int collecting = PyGC_Disable();
    uint64_t count = smaller(history->run_count, HISTORY);
    PyObject *runs = PyList_New(count);
    for (uint64_t i = 0; runs && i < count; i++) {
        const struct run *run = &history->runs[(history->run_count - count + i) % HISTORY];
        PyObject *item = Py_BuildValue("KKKNOi", (unsigned long long)run->first, (unsigned long long)run->repeats,
                                       (unsigned long long)run->check, signature_tuple(&run->signature),
                                       run->site.where, run->site.instruction);
        if (item)
            PyList_SET_ITEM(runs, i, item);
        else
            Py_CLEAR(runs);
    }
    PyObject *result =
        Py_BuildValue("KKN", (unsigned long long)history->calls, (unsigned long long)history->digest, runs);
    if (collecting)
        PyGC_Enable();
    return result;
}

void history_clear(struct history *history)
{
    struct history old = *history;
    history->runs = NULL;
    history->run_count = history->capacity = 0;
    for (uint64_t i = 0; i < smaller(old.run_count, HISTORY); i++)
        run_clear(&old.runs[i]);
    free(old.runs);
}
