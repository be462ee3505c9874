/* The short paths of collectives.MPI, for plain arrays of numbers. See _mpi/comm/calls/short_paths.py.
 *
 * Each makes the same request as the layer's general path would, so ranks may differ in the path that they take. For
 * any other arguments, and all wrong ones, it declines: it returns NULL without an error, before anything is sent. */
#include "binding.h"

enum { PROC_NULL = -2, NOT_A_RECEIVE = -1 }; /* as in _mpi/constants.py and _mpi/requests/request.py */

static struct {
    PyObject *as_array, *in_place, *argument_errors;
    PyTypeObject *Op, *Request;
} layer;

static struct {
    PyObject *context, *state, *comm, *capacity, *engine_name, *complete_receive;
} names;

/* install_mpi(as_array, IN_PLACE, argument errors, Op, Request) */
PyObject *install_mpi(PyObject *Py_UNUSED(module), PyObject *args)
{
    if (!PyArg_ParseTuple(args, "OOOO!O!", &layer.as_array, &layer.in_place, &layer.argument_errors, &PyType_Type,
                          &layer.Op, &PyType_Type, &layer.Request))
        return NULL;
    Py_INCREF(args); /* which keeps them alive */
    bool named = (names.context = PyUnicode_InternFromString("context")) &&
                 (names.state = PyUnicode_InternFromString("_state")) &&
                 (names.comm = PyUnicode_InternFromString("_comm")) &&
                 (names.capacity = PyUnicode_InternFromString("_capacity")) &&
                 (names.engine_name = PyUnicode_InternFromString("engine_name")) &&
                 (names.complete_receive = PyUnicode_InternFromString("complete_receive"));
    return named ? Py_NewRef(Py_None) : NULL;
}

/* Arguments */

/* The general path finds a wrong argument again, and raises MPI's error for it. */
static PyObject *decline(RequestObject *request)
{
    Py_XDECREF(request);
    if (PyErr_Occurred() && PyErr_ExceptionMatches(layer.argument_errors))
        PyErr_Clear();
    return NULL;
}

/* The context of a communicator's state. A null one has none, and an intercommunicator's is Python's. */
static ContextObject *context_of(PyObject *comm)
{
    PyObject *context = comm == Py_None ? NULL : PyObject_GetAttr(comm, names.context);
    if (context && !Py_IS_TYPE(context, &ContextType))
        Py_CLEAR(context);
    return (ContextObject *)context;
}

/* A new reference to the array that a specification such as [x, MPI.DOUBLE] stands for, or else to itself. */
static PyObject *array_of(PyObject *specification, int blocks)
{
    if (PyArray_CheckExact(specification) || specification == Py_None || specification == layer.in_place)
        return Py_NewRef(specification);
    return PyObject_CallFunction(layer.as_array, "Oi", specification, blocks);
}

static bool is_plain(PyObject *x, int blocks)
{
    PyArrayObject *array = (PyArrayObject *)x;
    return PyArray_CheckExact(x) && PyArray_ISNUMBER(array) && PyArray_ISNOTSWAPPED(array) &&
           (blocks == 1 || PyArray_SIZE(array) % blocks == 0);
}

static bool is_nobody(PyObject *peer)
{
    int overflow;
    return peer == Py_None || (PyLong_CheckExact(peer) && PyLong_AsLongAndOverflow(peer, &overflow) == PROC_NULL);
}

/* Results */

static npy_intp capacity_of(const RequestObject *request)
{
    bool has_buffer = request->op.kind == OP_RECV && request->out && PyArray_Check(request->out);
    return has_buffer ? PyArray_NBYTES((PyArrayObject *)request->out) : NOT_A_RECEIVE;
}

static bool is_truncated(const RequestObject *request)
{
    npy_intp capacity = capacity_of(request);
    return capacity != NOT_A_RECEIVE && request->op.buffers->size > (uint64_t)capacity;
}

/* An MPI.Request, with the fields that _mpi/requests/request.py describes. Takes over `started`. */
static PyObject *handle_for(PyObject *started, PyObject *comm)
{
    PyObject *no_arguments = started ? PyTuple_New(0) : NULL;
    PyObject *handle = no_arguments ? PyBaseObject_Type.tp_new(layer.Request, no_arguments, NULL) : NULL;
    PyObject *capacity = handle ? PyLong_FromSsize_t(capacity_of((RequestObject *)started)) : NULL;
    if (!capacity || PyObject_SetAttr(handle, names.state, started) || PyObject_SetAttr(handle, names.comm, comm) ||
        PyObject_SetAttr(handle, names.capacity, capacity))
        Py_CLEAR(handle);
    Py_XDECREF(capacity);
    Py_XDECREF(no_arguments);
    Py_XDECREF(started);
    return handle;
}

/* Takes over `request`. Returns None, or with `async_op` an MPI.Request. */
static PyObject *run(RequestObject *request, PyObject *comm, PyObject *async_op)
{
    PyObject *outcome = request_run(request, true, async_op);
    return async_op == Py_True ? handle_for(outcome, comm) : outcome;
}

/* Blocks for a receive, and perhaps a send beside it, and takes both over. Python fills the status. */
static PyObject *receive(RequestObject *sending, RequestObject *receiving, PyObject *comm, PyObject *status)
{
    PyObject *received = sending ? requests_exchange(sending, receiving)
                                 : request_run((RequestObject *)Py_NewRef(receiving), true, Py_False);
    PyObject *result = received ? Py_NewRef(Py_None) : NULL;
    if (received && (status != Py_None || is_truncated(receiving))) {
        PyObject *capacity = PyLong_FromSsize_t(capacity_of(receiving)), *args[] = {comm, received, capacity, status};
        Py_SETREF(result, capacity ? PyObject_VectorcallMethod(names.complete_receive, args, 4, NULL) : NULL);
        Py_XDECREF(capacity);
    }
    Py_XDECREF(received);
    Py_XDECREF(sending);
    Py_DECREF(receiving);
    return result;
}

/* Messages */

/* `args` holds the buffer, the peer and the tag. */
static RequestObject *read_plain_message(PyObject *comm, PyObject *name, enum op_kind kind, PyObject *const *args)
{
    ContextObject *context = is_nobody(args[1]) ? NULL : context_of(comm);
    PyObject *array = context ? array_of(args[0], 1) : NULL;
    RequestObject *request =
        array && is_plain(array, 1) ? read_byte_message(context, name, kind, array, args[1], args[2]) : NULL;
    Py_XDECREF(array);
    Py_XDECREF(context);
    return request;
}

static PyObject *short_send(PyObject *comm, PyObject *const *args)
{
    enum { NAME, BUF, DEST, TAG, ASYNC_OP };
    RequestObject *request = read_plain_message(comm, args[NAME], OP_SEND, args + BUF);
    return request ? run(request, comm, args[ASYNC_OP]) : decline(NULL);
}

static PyObject *short_recv(PyObject *comm, PyObject *const *args)
{
    enum { NAME, BUF, SOURCE, TAG, STATUS, ASYNC_OP };
    RequestObject *request = read_plain_message(comm, args[NAME], OP_RECV, args + BUF);
    if (!request)
        return decline(NULL);
    return args[ASYNC_OP] == Py_True ? run(request, comm, Py_True) : receive(NULL, request, comm, args[STATUS]);
}

static PyObject *short_sendrecv(PyObject *comm, PyObject *const *args)
{
    enum { NAME, SENDBUF, DEST, SENDTAG, RECVBUF, SOURCE, RECVTAG, STATUS };
    RequestObject *sending = read_plain_message(comm, args[NAME], OP_SEND, args + SENDBUF);
    RequestObject *receiving = sending ? read_plain_message(comm, args[NAME], OP_RECV, args + RECVBUF) : NULL;
    return receiving ? receive(sending, receiving, comm, args[STATUS]) : decline(sending);
}

/* Collectives */

/* A new reference to the engine's name for an MPI.Op, if it has one. */
static PyObject *engine_name_of(PyObject *op)
{
    PyObject *state = PyObject_TypeCheck(op, layer.Op) ? PyObject_GetAttr(op, names.state) : NULL;
    PyObject *name = state ? PyObject_GetAttr(state, names.engine_name) : NULL;
    if (name && PyObject_IsTrue(name) <= 0)
        Py_CLEAR(name);
    Py_XDECREF(state);
    return name;
}

/* Whether the buffers that this rank uses are plain, and the result fills its own exactly. */
static bool fits_exactly(const RequestObject *request, int x_blocks, int out_blocks, bool folds)
{
    PyObject *x = request->slots[INPUT].owner, *out = request->slots[OUTPUT].owner;
    if ((x && !is_plain(x, x_blocks)) || (out && !is_plain(out, out_blocks)))
        return false;
    return !out || (request->op.buffers[OUTPUT].size == (uint64_t)PyArray_NBYTES((PyArrayObject *)out) &&
                    (!folds || PyArray_DESCR((PyArrayObject *)x) == PyArray_DESCR((PyArrayObject *)out)));
}

static PyObject *short_collective(PyObject *comm, PyObject *const *args)
{
    enum { NAME, KIND, SENDBUF, RECVBUF, OP, ROOT, FOLDS, SENDS_EACH, RECEIVES_EACH, ASYNC_OP };
    ContextObject *context = context_of(comm);
    if (!context)
        return decline(NULL);
    bool folds = args[FOLDS] == Py_True, in_place = folds && args[SENDBUF] == layer.in_place;
    int x_blocks = args[SENDS_EACH] == Py_True ? context->size : 1;
    int out_blocks = args[RECEIVES_EACH] == Py_True ? context->size : 1;
    bool is_one_buffer = in_place || (args[SENDBUF] == args[RECVBUF] && x_blocks == out_blocks);

    PyObject *op = folds ? engine_name_of(args[OP]) : Py_NewRef(Py_None);
    PyObject *out = op ? array_of(args[RECVBUF], out_blocks) : NULL;
    PyObject *x = !out || is_one_buffer ? Py_XNewRef(out) : array_of(args[SENDBUF], x_blocks);
    RequestObject *request =
        x ? read_byte_collective(context, args[NAME], args[KIND], x, out, Py_None, op, args[ROOT]) : NULL;
    Py_XDECREF(x);
    Py_XDECREF(out);
    Py_XDECREF(op);
    Py_DECREF(context);
    /* IN_PLACE is a mistake on a rank that gets no result. */
    bool ready =
        request && fits_exactly(request, x_blocks, out_blocks, folds) && (!in_place || request->slots[OUTPUT].owner);
    return ready ? run(request, comm, args[ASYNC_OP]) : decline(request);
}

short_path_fn *short_path_named(const char *name, Py_ssize_t arguments)
{
    static const struct {
        const char *name;
        Py_ssize_t arguments;
        short_path_fn *function;
    } paths[] = {{"MPI send", 5, short_send},
                 {"MPI recv", 6, short_recv},
                 {"MPI sendrecv", 8, short_sendrecv},
                 {"MPI collective", 10, short_collective}};
    for (size_t i = 0; layer.Request && i < sizeof paths / sizeof *paths; i++)
        if (!strcmp(paths[i].name, name) && paths[i].arguments == arguments)
            return paths[i].function;
    return NULL;
}

/* Waits */

/* Makes an MPI.Request null, unless Python has a truncated message to report. */
static bool end(PyObject *handle, RequestObject *request)
{
    if (is_truncated(request) || PyObject_SetAttr(handle, names.state, Py_None) ||
        PyObject_SetAttr(handle, names.comm, Py_None))
        return false;
    context_release(request->context, request);
    return true;
}

/* Waits briefly for those of a list of MPI.Requests that are one operation each, and ends them. Says whether all are
 * null now. Python sees to the rest. */
PyObject *end_mpi_requests(PyObject *Py_UNUSED(module), PyObject *given)
{
    if (!PyList_CheckExact(given) && !PyTuple_CheckExact(given))
        Py_RETURN_FALSE;
    PyObject *handles = PySequence_Tuple(given);
    Py_ssize_t total = handles ? PyTuple_GET_SIZE(handles) : 0, count = 0, nulls = 0;
    PyObject **pending = handles ? PyMem_New(PyObject *, 2 * total + 1) : NULL;
    if (!pending) {
        Py_XDECREF(handles);
        return PyErr_NoMemory();
    }
    RequestObject **requests = (RequestObject **)pending + total;
    for (Py_ssize_t i = 0; i < total && !PyErr_Occurred(); i++) {
        PyObject *handle = PyTuple_GET_ITEM(handles, i);
        PyObject *state = PyObject_TypeCheck(handle, layer.Request) ? PyObject_GetAttr(handle, names.state) : NULL;
        nulls += state == Py_None;
        if (state && can_wait_in_c(state, count ? requests[0] : NULL)) {
            pending[count] = handle;
            requests[count++] = (RequestObject *)Py_NewRef(state);
        }
        Py_XDECREF(state);
    }
    bool succeeded = count && !PyErr_Occurred() && all_succeed_soon(requests, count, false);
    for (Py_ssize_t i = 0; i < count; i++) {
        nulls += succeeded && !PyErr_Occurred() && end(pending[i], requests[i]);
        Py_DECREF(requests[i]);
    }
    PyMem_Free(pending);
    Py_DECREF(handles);
    return PyErr_Occurred() ? NULL : PyBool_FromLong(nulls == total);
}
