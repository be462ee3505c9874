/* Reads the arguments of a send, a receive or a probe into a request. */
#include "binding.h"

/* With bytes, -1 is the wildcard, as it is in the engine. */
static bool is_wildcard(const RequestObject *request, PyObject *value)
{
    int overflow = 0;
    bool is_minus_one = request->content == BYTES && PyLong_CheckExact(value) &&
                        PyLong_AsLongAndOverflow(value, &overflow) == WILDCARD && !overflow;
    return request->op.kind != OP_SEND && (is_minus_one || value == hooks.ANY);
}

static bool read_tag(PyObject *value, long *tag)
{
    int overflow;
    if (PyLong_CheckExact(value) && (*tag = PyLong_AsLongAndOverflow(value, &overflow)) >= 0 && *tag <= LARGEST_TAG)
        return true;
    PyObject *checked = CALL(hooks.check_tag, value);
    *tag = checked ? PyLong_AsLong(checked) : 0;
    Py_XDECREF(checked);
    return checked != NULL;
}

/* A request with its peer and tag. If the peer is None, nothing moves, and it is done already. */
static RequestObject *begin(ContextObject *context, PyObject *name, enum op_kind kind, enum content content,
                            PyObject *peer, PyObject *tag)
{
    RequestObject *request = context_is_usable(context, name) ? request_new(context, kind, content) : NULL;
    if (!request)
        return NULL;
    request->signature.call = Py_NewRef(name);
    request->op.buffer_count = 1;
    request->op.done = peer == Py_None && kind != OP_PROBE;
    request->yields = kind == OP_SEND || request->op.done ? NOTHING : ARRIVAL;
    request->peer = request->tag = WILDCARD;
    if (!(request->op.done || is_wildcard(request, peer) ||
          read_rank(context, peer, kind == OP_SEND ? "dest" : "source", &request->peer)) ||
        !(is_wildcard(request, tag) || read_tag(tag, &request->tag)))
        Py_CLEAR(request);
    return request;
}

static bool read_data(RequestObject *request, PyObject *x)
{
    if (!request || request->op.done)
        return request != NULL;
    if (!set_input(request, 0, x, -1))
        return false;
    if (request->content == BYTES) {
        request->signature.axes = 1;
        request->signature.shape[0] = request->op.buffers->size;
    }
    return true;
}

static bool read_out(RequestObject *request, PyObject *out)
{
    if (!request || request->op.done)
        return request != NULL;
    if (out != Py_None)
        request->out = Py_NewRef(out);
    return set_output(request, 0, out, -1);
}

static enum content read_content(PyObject *value)
{
    return PyLong_AsLong(value) == OBJECTS ? OBJECTS : ARRAYS;
}

/* send(name, content, x, dest, tag, async_op) */
PyObject *call_send(ContextObject *self, PyObject *const *args, Py_ssize_t count)
{
    enum { NAME, CONTENT, X, DEST, TAG, ASYNC_OP, ARGUMENTS };
    if (!has_arguments(count, ARGUMENTS, ARGUMENTS))
        return NULL;
    RequestObject *request = begin(self, args[NAME], OP_SEND, read_content(args[CONTENT]), args[DEST], args[TAG]);
    return request_run(request, read_data(request, args[X]), args[ASYNC_OP]);
}

/* recv(name, content, source, tag, out, status, async_op) */
PyObject *call_recv(ContextObject *self, PyObject *const *args, Py_ssize_t count)
{
    enum { NAME, CONTENT, SOURCE, TAG, OUT, STATUS, ASYNC_OP, ARGUMENTS };
    int with_status = has_arguments(count, ARGUMENTS, ARGUMENTS) ? PyObject_IsTrue(args[STATUS]) : -1;
    if (with_status < 0)
        return NULL;
    RequestObject *request = begin(self, args[NAME], OP_RECV, read_content(args[CONTENT]), args[SOURCE], args[TAG]);
    if (request)
        request->with_status = with_status;
    return request_run(request, read_out(request, args[OUT]), args[ASYNC_OP]);
}

/* The arguments of a send, then those of a receive. */
struct exchange {
    PyObject *x, *dest, *send_tag, *out, *source, *receive_tag;
};

static PyObject *exchange(ContextObject *self, PyObject *name, enum content content, struct exchange args)
{
    RequestObject *sending = begin(self, name, OP_SEND, content, args.dest, args.send_tag);
    RequestObject *receiving = sending ? begin(self, name, OP_RECV, content, args.source, args.receive_tag) : NULL;
    bool ready = read_out(receiving, args.out) && read_data(sending, args.x);
    if (ready && content == ARRAYS && is_foreign(args.x))
        receiving->model = Py_NewRef(args.x);
    PyObject *result = ready ? requests_exchange(sending, receiving) : NULL;
    Py_XDECREF(sending);
    Py_XDECREF(receiving);
    return result;
}

/* sendrecv(name, x, dest, source, tag, out) */
PyObject *call_sendrecv(ContextObject *self, PyObject *const *args, Py_ssize_t count)
{
    enum { NAME, X, DEST, SOURCE, TAG, OUT, ARGUMENTS };
    if (!has_arguments(count, ARGUMENTS, ARGUMENTS))
        return NULL;
    return exchange(self, args[NAME], ARRAYS,
                    (struct exchange){args[X], args[DEST], args[TAG], args[OUT], args[SOURCE], args[TAG]});
}

static PyObject *probe(ContextObject *self, PyObject *const *args, Py_ssize_t count, enum content content)
{
    enum { NAME, SOURCE, TAG, BLOCK, ARGUMENTS };
    int blocks = has_arguments(count, ARGUMENTS, ARGUMENTS) ? PyObject_IsTrue(args[BLOCK]) : -1;
    RequestObject *request = blocks < 0 ? NULL : begin(self, args[NAME], OP_PROBE, content, args[SOURCE], args[TAG]);
    if (!request || !requests_post(request, NULL, blocks ? BLOCKING : POLLING)) {
        Py_XDECREF(request);
        return NULL;
    }
    struct op *op = &request->op;
    if (!blocks && !op->done && !wait_without_gil(self->owner, &op, 1, 0, true))
        request_cancel(request);
    /* A peer that has gone has simply sent nothing. */
    bool found_none = !blocks && op->failure.fault && self->group && !self->group->failed;
    PyObject *result = found_none ? Py_NewRef(Py_None) : requests_finish(request, NULL);
    Py_DECREF(request);
    return result;
}

/* probe(name, source, tag, block) */
PyObject *call_probe(ContextObject *self, PyObject *const *args, Py_ssize_t count)
{
    return probe(self, args, count, ARRAYS);
}

/* Bytes */

RequestObject *read_byte_message(ContextObject *context, PyObject *name, enum op_kind kind, PyObject *data,
                                 PyObject *peer, PyObject *tag)
{
    RequestObject *request = begin(context, name, kind, BYTES, peer, tag);
    if (!(kind == OP_SEND ? read_data : read_out)(request, data))
        Py_CLEAR(request);
    return request;
}

PyObject *call_probe_bytes(ContextObject *self, PyObject *const *args, Py_ssize_t count)
{
    return probe(self, args, count, BYTES);
}

/* A synchronous send is done when its receipt comes. Takes over `sending`, and returns the receive of that. */
static RequestObject *await_receipt(ContextObject *context, RequestObject *sending)
{
    RequestObject *request = request_new(context, OP_RECV, BYTES);
    if (!request) {
        Py_DECREF(sending);
        return NULL;
    }
    sending->op.transfer.receipt = (uint64_t)LARGEST_TAG + ++context->receipts;
    request->sending = (PyObject *)sending;
    request->signature = sending->signature;
    Py_INCREF(request->signature.call);
    request->peer = sending->peer;
    request->tag = sending->tag;
    request->op.buffer_count = 1;
    return request;
}

/* send_bytes(name, data, dest, tag, synchronous, async_op) */
PyObject *call_send_bytes(ContextObject *self, PyObject *const *args, Py_ssize_t count)
{
    enum { NAME, DATA, DEST, TAG, SYNCHRONOUS, ASYNC_OP, ARGUMENTS };
    int synchronous = has_arguments(count, ARGUMENTS, ARGUMENTS) ? PyObject_IsTrue(args[SYNCHRONOUS]) : -1;
    if (synchronous < 0)
        return NULL;
    RequestObject *request = read_byte_message(self, args[NAME], OP_SEND, args[DATA], args[DEST], args[TAG]);
    if (request && synchronous && !request->op.done)
        request = await_receipt(self, request);
    return request_run(request, request != NULL, args[ASYNC_OP]);
}

/* recv_bytes(name, into, source, tag, async_op) */
PyObject *call_recv_bytes(ContextObject *self, PyObject *const *args, Py_ssize_t count)
{
    enum { NAME, INTO, SOURCE, TAG, ASYNC_OP, ARGUMENTS };
    if (!has_arguments(count, ARGUMENTS, ARGUMENTS))
        return NULL;
    RequestObject *request = read_byte_message(self, args[NAME], OP_RECV, args[INTO], args[SOURCE], args[TAG]);
    return request_run(request, request != NULL, args[ASYNC_OP]);
}

/* sendrecv_bytes(name, data, dest, sendtag, into, source, recvtag) */
PyObject *call_sendrecv_bytes(ContextObject *self, PyObject *const *args, Py_ssize_t count)
{
    if (!has_arguments(count, 7, 7))
        return NULL;
    return exchange(self, args[0], BYTES, (struct exchange){args[1], args[2], args[3], args[4], args[5], args[6]});
}
