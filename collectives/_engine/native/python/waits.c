/* Starts requests, and waits for them. C waits only for the first moments. Then Python takes over (_core/waiting.py),
 * with its signals, time limits and reports. */
#include "binding.h"

#include "../clock.h"

#define FIRST_SLICE 0.02 /* seconds */

/* A trace has to see every wait. */
static bool is_traced(void)
{
    return hooks.on_start != Py_None;
}

static bool has_succeeded(const RequestObject *request)
{
    return request->op.done && !request->op.failure.fault;
}

/* Starting */

static void post(struct engine *engine, struct group *group, RequestObject *request)
{
    if (request->op.done)
        return;
    RequestObject *sending = (RequestObject *)request->sending;
    if (request->op.kind != OP_COLLECTIVE) {
        request->op.transfer.peer = request->peer == WILDCARD ? WILDCARD : group->ranks[request->peer];
        request->op.transfer.tag = sending ? (int64_t)sending->op.transfer.receipt : request->tag;
    }
    request->op.group = group;
    request->posted = true;
    engine_post(engine, &request->op);
    if (sending)
        post(engine, group, sending);
}

bool requests_post(RequestObject *first, RequestObject *second, enum manner manner)
{
    bool in_background = manner == IN_BACKGROUND;
    ContextObject *context = first->context;
    bool collective = first->op.kind == OP_COLLECTIVE;
    /* A message that blocks can look for its site later, since its caller is still there. */
    if ((collective || in_background) && !find_site(&first->site))
        return false;
    if (collective && !history_record(&context->history, first))
        return false;

    struct engine *engine = enter(context->owner);
    struct group *group = context->group;
    if (group)
        post(engine, group, first);
    if (group && second)
        post(engine, group, second);
    engine_visit(engine);
    if (group && manner == BLOCKING)
        engine_spin(engine, &(second ? second : first)->op);
    bool unattended = in_background || (first->op.done && (!second || second->op.done));
    int error = unattended && !engine_keep_going(engine) ? errno : 0;
    engine_unlock(engine);

    if (!group)
        return refused(PyErr_Format(PyExc_ValueError, "this group is closed"));
    if (error)
        return refused(
            PyErr_Format(PyExc_RuntimeError, "cannot start the thread that requests need: %s", strerror(error)));
    PyObject *noted = is_traced() ? PyObject_CallFunction(hooks.on_start, "N", state_of(first)) : Py_NewRef(Py_None);
    Py_XDECREF(noted);
    return noted != NULL;
}

/* Waiting */

static struct engine *lock_without_gil(EngineObject *owner, PyThreadState **state)
{
    *state = PyEval_SaveThread();
    engine_lock(owner->engine);
    return owner->engine;
}

static void unlock_with_gil(struct engine *engine, PyThreadState *state)
{
    engine_unlock(engine);
    PyEval_RestoreThread(state);
}

bool wait_without_gil(EngineObject *owner, struct op *const *ops, size_t count, double seconds, bool fresh)
{
    PyThreadState *state;
    struct engine *engine = lock_without_gil(owner, &state);
    bool done = engine_wait(engine, ops, count, seconds, fresh);
    unlock_with_gil(engine, state);
    return done;
}

/* With the GIL, since to let it go and take it back would last longer. Says how many have succeeded, from the first. */
static size_t spin_for(RequestObject *const *requests, size_t count)
{
    struct engine *engine = enter(requests[0]->context->owner);
    size_t done = 0;
    for (uint64_t bulk_moves = engine->bulk_moves; done < count && bulk_moves == engine->bulk_moves; done++) {
        engine_spin(engine, &requests[done]->op);
        if (!has_succeeded(requests[done]))
            break;
    }
    engine->visits += done > 0;
    if (engine->orphans)
        engine_keep_going(engine);
    engine_unlock(engine);
    return done;
}

bool all_succeed_soon(RequestObject *const *requests, size_t count, bool has_spun)
{
    size_t next = 0;
    while (next < count && has_succeeded(requests[next]))
        next++;
    if (next < count && !has_spun)
        next += spin_for(requests + next, count - next);
    if (next == count)
        return true;
    PyThreadState *state;
    struct engine *engine = lock_without_gil(requests[0]->context->owner, &state);
    int64_t start = count - next > 1 ? now() : 0;
    for (double left = FIRST_SLICE; next < count && left > 0; next++) {
        struct op *op = &requests[next]->op;
        bool waits = !op->done;
        if (!engine_wait(engine, &op, 1, left, true) || op->failure.fault)
            break;
        if (waits && next + 1 < count)
            left = FIRST_SLICE - (double)(now() - start) / SECOND;
    }
    unlock_with_gil(engine, state);
    return next == count;
}

static bool needs_no_python(const RequestObject *request)
{
    return !request->then && !request->error && !is_traced() && is_own_engine(request->context->owner);
}

bool can_wait_in_c(PyObject *object, const RequestObject *other)
{
    RequestObject *request = (RequestObject *)object;
    return Py_IS_TYPE(object, RequestType) && needs_no_python(request) &&
           (!other || request->context->owner == other->context->owner);
}

static PyObject *wait_in_python(RequestObject *request)
{
    if (!request->site.where && !find_site(&request->site))
        return NULL;
    return PyObject_CallMethod(hooks.Request, "wait", "O", request);
}

/* The operation ends here, in C, where no second exception can come between. Python only tells the others why. */
static void end_interrupted(RequestObject *request)
{
    bool interrupted = !request->op.done || !PyErr_ExceptionMatches(PyExc_Exception);
    bool revokes_group = interrupted && request->op.number && is_own_engine(request->context->owner);
    PyObject *kind, *error, *trace;
    PyErr_Fetch(&kind, &error, &trace);
    request_cancel(request);
    PyObject *told =
        revokes_group ? PyObject_CallMethod(request->context->membership, "interrupted", "NO", state_of(request), kind)
                      : Py_NewRef(Py_None);
    if (told)
        PyErr_Restore(kind, error, trace);
    else
        for (PyObject **each = (PyObject *[]){kind, error, trace}, **end = each + 3; each < end; each++)
            Py_XDECREF(*each);
    Py_XDECREF(told);
}

PyObject *requests_finish(RequestObject *first, RequestObject *second)
{
    RequestObject *requests[] = {first, second}, *last = second ? second : first;
    PyObject *result;
    if (needs_no_python(last) && all_succeed_soon(requests, second ? 2 : 1, true)) {
        result = request_settle(last);
    } else {
        result = wait_in_python(first);
        if (result && second)
            Py_SETREF(result, wait_in_python(second));
    }
    if (!result && second)
        request_cancel(second);
    if (!result)
        end_interrupted(first);
    return result;
}

PyObject *requests_exchange(RequestObject *sending, RequestObject *receiving)
{
    bool apart = !overlap(sending->op.buffers, receiving->op.buffers) || detach_input(sending, 0);
    return apart && requests_post(sending, receiving, BLOCKING) ? requests_finish(sending, receiving) : NULL;
}

PyObject *request_run(RequestObject *self, bool ready, PyObject *async_op)
{
    int in_background = ready ? PyObject_IsTrue(async_op) : -1;
    PyObject *result = NULL;
    if (in_background >= 0 && requests_post(self, NULL, in_background ? IN_BACKGROUND : BLOCKING))
        result = !in_background                        ? requests_finish(self, NULL)
                 : context_retain(self->context, self) ? Py_NewRef(self)
                                                       : NULL;
    if (!result && self && self->posted && !self->op.done)
        end_interrupted(self);
    Py_XDECREF(self);
    return result;
}

/* What users call */

PyObject *request_wait(PyObject *object, PyObject *const *args, Py_ssize_t count, PyObject *keywords)
{
    RequestObject *self = (RequestObject *)object;
    Py_ssize_t given = count + (keywords ? PyTuple_GET_SIZE(keywords) : 0);
    bool unlimited = !given || (count == 1 && given == 1 && args[0] == Py_None);
    if (unlimited && needs_no_python(self) && all_succeed_soon(&self, 1, false))
        return request_settle(self);
    PyObject *function = PyObject_GetAttrString(hooks.Request, "wait");
    PyObject *method = function ? PyMethod_New(function, object) : NULL;
    PyObject *result = method ? PyObject_Vectorcall(method, args, count, keywords) : NULL;
    Py_XDECREF(function);
    Py_XDECREF(method);
    return result;
}

/* A failure is left to `wait`, `close` or the exit, which raise it. */
static bool fills_out_if_done(RequestObject *request)
{
    PyObject *result = has_succeeded(request) && request->out ? request_settle(request) : Py_NewRef(Py_None);
    if (!result && PyErr_ExceptionMatches(PyExc_Exception))
        PyErr_Clear();
    Py_XDECREF(result);
    return !PyErr_Occurred();
}

PyObject *request_done(PyObject *object, PyObject *Py_UNUSED(nothing))
{
    RequestObject *self = (RequestObject *)object;
    struct op *op = &self->op;
    if (!needs_no_python(self))
        return PyObject_CallMethod(hooks.Request, "done", "O", self);
    bool done = op->done || wait_without_gil(self->context->owner, &op, 1, 0, true);
    return !done || fills_out_if_done(self) ? PyBool_FromLong(done) : NULL;
}

/* The requests as a tuple, if C can wait for all of them. Otherwise NULL, perhaps with an error. */
static PyObject *plain_requests(PyObject *requests)
{
    if (!(PyList_CheckExact(requests) || PyTuple_CheckExact(requests)) || !PySequence_Fast_GET_SIZE(requests))
        return NULL;
    PyObject *fixed = PySequence_Tuple(requests);
    for (Py_ssize_t i = 0; fixed && i < PyTuple_GET_SIZE(fixed); i++)
        if (!can_wait_in_c(PyTuple_GET_ITEM(fixed, i), i ? (RequestObject *)PyTuple_GET_ITEM(fixed, 0) : NULL))
            Py_CLEAR(fixed);
    return fixed;
}

/* The results, or None if Python must wait. */
PyObject *wait_briefly_for_all(PyObject *Py_UNUSED(module), PyObject *given)
{
    PyObject *fixed = plain_requests(given);
    if (!fixed)
        return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
    RequestObject **requests = (RequestObject **)PySequence_Fast_ITEMS(fixed);
    Py_ssize_t count = PyTuple_GET_SIZE(fixed);
    PyObject *results = all_succeed_soon(requests, count, false) ? PyList_New(count) : Py_NewRef(Py_None);
    for (Py_ssize_t i = 0; results && results != Py_None && i < count; i++) {
        PyObject *result = request_settle(requests[i]);
        if (result)
            PyList_SET_ITEM(results, i, result);
        else
            Py_CLEAR(results);
    }
    Py_DECREF(fixed);
    return results;
}

static Py_ssize_t first_done(RequestObject *const *requests, Py_ssize_t count)
{
    Py_ssize_t index = 0;
    while (index < count && !requests[index]->op.done)
        index++;
    return index;
}

/* The index of a finished request, or None if Python must wait. */
PyObject *wait_briefly_for_any(PyObject *Py_UNUSED(module), PyObject *given)
{
    PyObject *fixed = plain_requests(given);
    if (!fixed)
        return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
    RequestObject **requests = (RequestObject **)PySequence_Fast_ITEMS(fixed);
    Py_ssize_t count = PyTuple_GET_SIZE(fixed), index = first_done(requests, count);
    struct op **ops = index == count ? malloc(count * sizeof *ops) : NULL;
    if (ops) {
        for (Py_ssize_t i = 0; i < count; i++)
            ops[i] = &requests[i]->op;
        wait_without_gil(requests[0]->context->owner, ops, count, FIRST_SLICE, true);
        free(ops);
        index = first_done(requests, count);
    }
    PyObject *result = index == count                       ? Py_NewRef(Py_None)
                       : fills_out_if_done(requests[index]) ? PyLong_FromSsize_t(index)
                                                            : NULL;
    Py_DECREF(fixed);
    return result;
}
