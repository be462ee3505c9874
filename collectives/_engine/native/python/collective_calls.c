/* Reads the arguments of a collective into a request. Its route says what the call takes and yields on this rank. */
#include "binding.h"

/* A collective, while its arguments are being read. */
struct call {
    RequestObject *request;
    struct route route; /* the request keeps its object alive */
    int size;
};

static uint64_t mix(uint64_t check, uint64_t term)
{
    check = (check ^ term) * 0x9e3779b97f4a7c15;
    return check ^ check >> 32;
}

static bool begin(struct call *call, ContextObject *context, PyObject *name, PyObject *kind, enum content content,
                  bool on_blocks, PyObject *root_argument)
{
    int root;
    call->request = NULL;
    call->size = context->size;
    if (!context_is_usable(context, name) || !read_rank(context, root_argument, "root", &root) ||
        !(call->request = request_new(context, OP_COLLECTIVE, content)))
        return false;
    const struct route *route = find_route(context, (struct question){name, kind, content, on_blocks, root});
    if (!route)
        return false;
    call->route = *route;
    RequestObject *request = call->request;
    request->signature.call = Py_NewRef(route->object);
    request->op.collective.check = route->check;
    request->op.collective.width = request->op.collective.partial_width = 1;
    request->yields = route->yields;
    request->first_output = route->inputs;
    return request_grow(request, route->inputs + route->outputs + (route->yields == JOINED));
}

/* `args` holds a label, a function for the result, and whether that fills an `out`; or fewer. Each may be None. */
static bool customise(RequestObject *request, PyObject *const *args, Py_ssize_t count)
{
    if (count > 1 && args[1] != Py_None)
        request->then = Py_NewRef(args[1]);
    request->fills_out = count > 2 && args[2] == Py_True;
    if (count < 1 || args[0] == Py_None)
        return true;
    Py_XSETREF(request->signature.detail, Py_NewRef(args[0]));
    PyObject *check = PyObject_GetAttrString(args[0], "check");
    request->op.collective.check = check ? PyLong_AsUnsignedLongLong(check) : 0;
    Py_XDECREF(check);
    return !PyErr_Occurred();
}

/* Takes the plan for inputs of that many bytes. */
static bool choose(struct call *call, uint64_t nbytes)
{
    const struct choice *choice = call->route.choices;
    while (nbytes > choice->up_to)
        choice++;
    struct op *op = &call->request->op;
    op->collective.plan = choice->plan;
    op->collective.count = call->route.folds ? nbytes / op->collective.width : nbytes;
    bool sound = choice->plan->buffer_count <= op->buffer_count && choice->plan->size == call->size &&
                 (!choice->plan->folds || op->collective.kernel.combine);
    return sound || refused(PyErr_Format(PyExc_ValueError, "the plan does not fit this call"));
}

static void fold_as(RequestObject *request, const struct element *element)
{
    request->op.collective.kernel = element->kernel;
    request->op.collective.width = PyDataType_ELSIZE(element->dtype);
    request->op.collective.partial_width = element->partial_width;
}

/* Every plan may run exactly in place, but not on buffers that overlap in another way. */
static bool keep_apart(RequestObject *request)
{
    const struct buffer *input = &request->op.buffers[INPUT], *output = &request->op.buffers[OUTPUT];
    return !overlap(input, output) || (input->data == output->data && input->size == output->size) ||
           detach_input(request, INPUT);
}

/* Arrays */

/* Turns the input's shape into the result's. */
static bool shape_result(const struct call *call, struct shape *shape)
{
    if (call->route.cuts && (!shape->axes || shape->lengths[0] % call->size))
        return refused(PyObject_CallFunction(hooks.refuse_shape, "ON", call->route.object, shape_tuple(shape)));
    if (call->route.yields == SLICE)
        shape->lengths[0] /= call->size;
    if (call->route.yields == STACKED && !shape->axes)
        shape->lengths[shape->axes++] = 1;
    if (call->route.yields == STACKED)
        shape->lengths[0] *= call->size;
    return true;
}

/* The user's `out`, for a result of this dtype and shape. With `any_length`, axis 0 is checked later. */
static bool set_fitting_output(RequestObject *request, int index, PyObject *out, uint64_t dtype_check,
                               struct shape *shape, bool any_length)
{
    const struct element *element = set_output_array(request, index, out, -1);
    if (!element)
        return false;
    PyArrayObject *array = (PyArrayObject *)request->slots[index].owner;
    if (any_length)
        shape->lengths[0] = PyArray_NDIM(array) ? PyArray_DIM(array, 0) : 0;
    bool fits = element->dtype_check == dtype_check && PyArray_NDIM(array) == shape->axes;
    for (int axis = 0; fits && axis < shape->axes; axis++)
        fits = PyArray_DIM(array, axis) == shape->lengths[axis];
    PyArray_Descr *dtype = PyArray_DESCR((PyArrayObject *)request->slots[INPUT].owner);
    return fits || refused(PyObject_CallFunction(hooks.refuse_out, "OON", array, dtype, shape_tuple(shape)));
}

/* Reads `x`, and leaves its shape in `shape`. */
static const struct element *sign_input(struct call *call, PyObject *x, PyObject *op, struct shape *shape)
{
    RequestObject *request = call->request;
    const struct element *element = set_input_array(request, INPUT, x, call->route.folds ? op : NULL, -1);
    if (!element)
        return NULL;
    read_shape(shape, (PyArrayObject *)request->slots[INPUT].owner);
    sign_with_shape(&request->signature, element, shape);
    if (call->route.folds)
        fold_as(request, element);
    return element;
}

static void agree_on(RequestObject *request, const struct element *element, const npy_intp *shape, int axes)
{
    uint64_t check = mix(mix(request->op.collective.check, element->check), axes);
    for (int axis = 0; axis < axes; axis++)
        check = mix(check, shape[axis]);
    request->op.collective.check = check;
}

static bool read_arrays(struct call *call, PyObject *x, PyObject *op, PyObject *out)
{
    RequestObject *request = call->request;
    if (!call->route.reads)
        return (call->route.yields == NOTHING || set_output(request, OUTPUT, out, -1)) && choose(call, 0);

    struct shape shape;
    const struct element *element = sign_input(call, x, op, &shape);
    if (!element)
        return false;
    if (!call->route.from_root)
        agree_on(request, element, shape.lengths, shape.axes);
    uint64_t dtype_check = element->dtype_check;
    if (!shape_result(call, &shape) ||
        (call->route.from_root && !write_type_header(&request->op.buffers[INPUT], element, &shape, false)))
        return false;
    PyArray_Descr *dtype = PyArray_DESCR((PyArrayObject *)request->slots[INPUT].owner);
    bool has_output = call->route.yields == NOTHING ||
                      (out == Py_None ? set_new_array(request, OUTPUT, dtype, &shape)
                                      : set_fitting_output(request, OUTPUT, out, dtype_check, &shape, false));
    return has_output && keep_apart(request) && choose(call, request->op.buffers[INPUT].size);
}

/* A gather of pieces that differ in length. They arrive apart, and are then joined in the last buffer. */
static bool read_pieces(struct call *call, PyObject *x, PyObject *out)
{
    RequestObject *request = call->request;
    struct shape shape;
    const struct element *element = sign_input(call, x, NULL, &shape);
    if (!element)
        return false;
    if (!shape.axes)
        shape.lengths[shape.axes++] = 1;
    agree_on(request, element, shape.lengths + 1, shape.axes - 1);
    uint64_t dtype_check = element->dtype_check;
    return write_type_header(&request->op.buffers[INPUT], element, &shape, false) &&
           (call->route.yields == NOTHING || out == Py_None ||
            set_fitting_output(request, 1 + call->size, out, dtype_check, &shape, true)) &&
           choose(call, 0);
}

static void deliver_to(RequestObject *request, PyObject *out, PyObject *model)
{
    if (out != Py_None && request->yields != NOTHING)
        request->out = Py_NewRef(out);
    else if (request->content == ARRAYS && is_foreign(model))
        request->model = Py_NewRef(model);
}

/* collective(kind, x, op, root, out, async_op, label=None, then=None, fills_out=False) */
PyObject *call_collective(ContextObject *self, PyObject *const *args, Py_ssize_t count)
{
    enum { KIND, X, OP, ROOT, OUT, ASYNC_OP, LABEL };
    struct call call;
    if (!has_arguments(count, LABEL, LABEL + 3))
        return NULL;
    bool ready = begin(&call, self, args[KIND], args[KIND], ARRAYS, false, args[ROOT]);
    if (ready && call.route.folds && !PyUnicode_Check(args[OP]) && PyCallable_Check(args[OP])) {
        PyObject *all[1 + LABEL + 3] = {(PyObject *)self};
        memcpy(all + 1, args, count * sizeof *args);
        Py_DECREF(call.request);
        return PyObject_Vectorcall(hooks.by_function, all, 1 + count, NULL);
    }
    ready = ready && (call.route.on_blocks ? read_pieces(&call, args[X], args[OUT])
                                           : read_arrays(&call, args[X], args[OP], args[OUT]));
    if (ready)
        deliver_to(call.request, args[OUT], args[X]);
    return request_run(call.request, ready && customise(call.request, args + LABEL, count - LABEL), args[ASYNC_OP]);
}

/* Blocks of any sizes */

typedef bool setter_fn(RequestObject *request, int index, PyObject *item, int position);

/* Sets `count` buffers from `first` on, from a list of that many items. */
static bool set_each(RequestObject *request, int first, int count, PyObject *items, const char *name, setter_fn *set)
{
    if (!(PyList_Check(items) || PyTuple_Check(items)) || PySequence_Fast_GET_SIZE(items) != count)
        return refused(PyObject_CallFunction(hooks.check_one_each, "Osi", items, name, count));
    PyObject *fixed = PySequence_Tuple(items); /* a hook runs Python code, which could change a list */
    bool ready = fixed && PyTuple_GET_SIZE(fixed) == count;
    for (int i = 0; ready && i < count; i++)
        ready = set(request, first + i, PyTuple_GET_ITEM(fixed, i), i);
    Py_XDECREF(fixed);
    return ready || refused(NULL);
}

static bool keep_blocks_apart(RequestObject *request, int inputs)
{
    struct buffer *buffers = request->op.buffers, all_outputs = {0};
    for (size_t i = inputs; i < request->op.buffer_count; i++) {
        uintptr_t start = (uintptr_t)buffers[i].data, end = start + buffers[i].size;
        uintptr_t first = all_outputs.data ? (uintptr_t)all_outputs.data : start, last = first + all_outputs.size;
        if (buffers[i].data && buffers[i].size) {
            all_outputs.data = (char *)smaller(first, start);
            all_outputs.size = (last > end ? last : end) - (uintptr_t)all_outputs.data;
        }
    }
    for (int i = 0; i < inputs; i++)
        if (overlap(&buffers[i], &all_outputs) && !detach_input(request, i))
            return false;
    return true;
}

/* With bytes, even a single block comes in a list. */
static bool read_blocks(struct call *call, PyObject *x, PyObject *out)
{
    RequestObject *request = call->request;
    const struct route *route = &call->route;
    bool bytes = request->content == BYTES;
    if (route->reads && !(bytes || route->cuts ? set_each(request, 0, route->inputs, x, "xs", set_input)
                                               : set_input(request, 0, x, -1)))
        return false;
    if (route->yields != NOTHING && out != Py_None) {
        bool has_outputs = bytes || route->yields == ARRIVALS
                               ? set_each(request, route->inputs, route->outputs, out, "out", set_output)
                               : set_output(request, route->inputs, out, -1);
        if (!has_outputs || !keep_blocks_apart(request, route->inputs))
            return false;
    }
    bool listed = route->cuts && (PyList_Check(x) || PyTuple_Check(x)) && PySequence_Fast_GET_SIZE(x);
    deliver_to(request, out, listed ? PySequence_Fast_GET_ITEM(x, 0) : x);
    return choose(call, 0);
}

/* blocks(name, kind, content, x, root, out, async_op, label=None, then=None, fills_out=False) */
PyObject *call_blocks(ContextObject *self, PyObject *const *args, Py_ssize_t count)
{
    enum { NAME, KIND, CONTENT, X, ROOT, OUT, ASYNC_OP, LABEL };
    struct call call;
    if (!has_arguments(count, LABEL, LABEL + 3))
        return NULL;
    enum content content = PyLong_AsLong(args[CONTENT]) == OBJECTS ? OBJECTS : ARRAYS;
    bool ready = begin(&call, self, args[NAME], args[KIND], content, true, args[ROOT]) &&
                 read_blocks(&call, args[X], args[OUT]) && customise(call.request, args + LABEL, count - LABEL);
    return request_run(call.request, ready, args[ASYNC_OP]);
}

/* Bytes */

/* run_byte_blocks(name, kind, xs, outs, root, async_op) */
PyObject *call_run_byte_blocks(ContextObject *self, PyObject *const *args, Py_ssize_t count)
{
    enum { NAME, KIND, XS, OUTS, ROOT, ASYNC_OP, ARGUMENTS };
    struct call call;
    if (!has_arguments(count, ARGUMENTS, ARGUMENTS))
        return NULL;
    bool ready =
        begin(&call, self, args[NAME], args[KIND], BYTES, true, args[ROOT]) && read_blocks(&call, args[XS], args[OUTS]);
    if (ready && call.route.yields == NOTHING)
        call.request->first_output = call.request->op.buffer_count; /* the list is empty */
    if (ready)
        call.request->yields = ARRIVALS;
    return request_run(call.request, ready, args[ASYNC_OP]);
}

static const struct element *element_of_bytes(PyObject *x, PyObject *dtype, PyObject *op)
{
    if (dtype == Py_None && PyArray_Check(x))
        dtype = (PyObject *)PyArray_DESCR((PyArrayObject *)x);
    const struct element *element = PyArray_DescrCheck(dtype) ? find_element((PyArray_Descr *)dtype, op) : NULL;
    if (!PyErr_Occurred() && !(element && element->direct))
        PyErr_Format(PyExc_TypeError, "a reduction needs a numpy dtype in native byte order, not %R", dtype);
    return PyErr_Occurred() ? NULL : element;
}

static bool read_bytes(struct call *call, PyObject *x, PyObject *out, PyObject *dtype, PyObject *op)
{
    RequestObject *request = call->request;
    const struct route *route = &call->route;
    struct buffer *input = &request->op.buffers[INPUT], *output = &request->op.buffers[OUTPUT];
    request->yields = NOTHING;
    if (!route->reads && route->yields == NOTHING)
        return choose(call, 0);
    /* The root of a broadcast has its result already. */
    bool in_place = route->reads && route->from_root && route->yields == SAME && (out == Py_None || out == x);
    if ((route->reads && !set_bytes(request, INPUT, x, false)) ||
        (route->yields != NOTHING && !set_bytes(request, OUTPUT, in_place ? x : out, !in_place)))
        return false;
    const struct element *element = route->folds ? element_of_bytes(x, dtype, op) : NULL;
    if (route->folds && !element)
        return false;
    if (element)
        fold_as(request, element);

    uint64_t width = request->op.collective.width, unit = width * (route->cuts ? call->size : 1);
    uint64_t needed = !route->reads              ? output->size
                      : route->yields == NOTHING ? 0
                      : route->yields == STACKED ? input->size * call->size
                      : route->yields == SLICE   ? input->size / call->size
                                                 : input->size;
    if (input->size % unit || output->size < needed)
        return refused(
            PyObject_CallFunction(hooks.refuse_count, "OKKKK", route->object, input->size, unit, output->size, needed));
    output->size = needed;

    /* Ranks that get a part of the root's bytes agree on the size of that part. */
    struct shape shape;
    shape.axes = 1;
    shape.lengths[0] = (route->from_root ? needed : input->size) / width;
    sign_with_shape(&request->signature, element, &shape);
    request->op.collective.check = mix(mix(route->check, element ? element->check : 0), shape.lengths[0]);
    return keep_apart(request) && choose(call, input->size);
}

RequestObject *read_byte_collective(ContextObject *context, PyObject *name, PyObject *kind, PyObject *x, PyObject *out,
                                    PyObject *dtype, PyObject *op, PyObject *root)
{
    struct call call;
    if (!begin(&call, context, name, kind, BYTES, false, root) || !read_bytes(&call, x, out, dtype, op))
        Py_CLEAR(call.request);
    return call.request;
}

/* run_bytes(name, kind, x, out, dtype, op, root, async_op) */
PyObject *call_run_bytes(ContextObject *self, PyObject *const *args, Py_ssize_t count)
{
    enum { NAME, KIND, X, OUT, DTYPE, OP, ROOT, ASYNC_OP, ARGUMENTS };
    if (!has_arguments(count, ARGUMENTS, ARGUMENTS))
        return NULL;
    RequestObject *request =
        read_byte_collective(self, args[NAME], args[KIND], args[X], args[OUT], args[DTYPE], args[OP], args[ROOT]);
    return request_run(request, request != NULL, args[ASYNC_OP]);
}
