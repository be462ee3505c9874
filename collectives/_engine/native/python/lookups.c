/* Python decides what a kind of call does, and what a dtype is. The answers are remembered here, by the addresses of
 * the objects that were asked about. None depends on a shape. */
#include "binding.h"

enum { ROUTE_SETS = 128, ELEMENT_SETS = 64, DTYPE_SETS = 16 };

/* The field, as a reference that the object keeps alive. After an error, NULL. */
static PyObject *field(PyObject *object, const char *name)
{
    PyObject *value = PyErr_Occurred() ? NULL : PyObject_GetAttrString(object, name);
    Py_XDECREF(value);
    return value;
}

static uint64_t number(PyObject *object, const char *name)
{
    PyObject *value = field(object, name);
    return value ? PyLong_AsUnsignedLongLong(value) : 0;
}

static void drop_all(PyObject **objects, size_t count)
{
    for (size_t i = 0; i < count; i++)
        Py_XDECREF(objects[i]);
}

/* Routes */

static struct known_route {
    PyObject *planner;
    struct question question;
    struct route route;
} routes[ROUTE_SETS][WAYS];

static bool read_route(struct route *route, PyObject *object)
{
    *route = (struct route){
        .object = object,
        .check = number(object, "check"),
        .yields = number(object, "yields"),
        .on_blocks = number(object, "on_blocks"),
        .reads = number(object, "reads"),
        .folds = number(object, "folds"),
        .cuts = number(object, "cuts"),
        .from_root = number(object, "from_root"),
        .inputs = number(object, "inputs"),
        .outputs = number(object, "outputs"),
    };
    PyObject *choices = field(object, "choices");
    for (Py_ssize_t i = 0; choices && i < PyTuple_GET_SIZE(choices) && i < MOST_CHOICES; i++) {
        unsigned long long up_to;
        PlanObject *plan;
        if (!PyArg_ParseTuple(PyTuple_GET_ITEM(choices, i), "KO!", &up_to, &PlanType, &plan))
            return false;
        route->choices[i] = (struct choice){up_to, &plan->plan};
    }
    return !PyErr_Occurred();
}

static bool is_same_question(struct question a, struct question b)
{
    return a.name == b.name && a.kind == b.kind && a.content == b.content && a.on_blocks == b.on_blocks &&
           a.root == b.root;
}

const struct route *find_route(ContextObject *context, struct question asked)
{
    uint64_t key = (uintptr_t)context->planner + 3 * (uintptr_t)asked.name + 5 * (uintptr_t)asked.kind;
    struct known_route *set = routes[set_for(key + ((uint64_t)asked.root << 24) + asked.on_blocks, ROUTE_SETS)];
    for (;;) {
        for (struct known_route *known = set; known < set + WAYS; known++)
            if (known->planner == context->planner && is_same_question(known->question, asked))
                return &known->route;
        PyObject *object = PyObject_CallMethod(context->planner, "route", "OOiii", asked.name, asked.kind,
                                               asked.content, asked.on_blocks, asked.root);
        struct route route;
        if (!object || !read_route(&route, object)) {
            Py_XDECREF(object);
            return NULL;
        }
        struct known_route *oldest = &set[WAYS - 1];
        PyObject *old[] = {oldest->planner, oldest->question.name, oldest->question.kind, oldest->route.object};
        MAKE_ROOM(set);
        *set = (struct known_route){Py_NewRef(context->planner), asked, route};
        Py_INCREF(asked.name);
        Py_INCREF(asked.kind);
        drop_all(old, 4);
    }
}

/* Elements */

static struct known_element {
    PyArray_Descr *dtype;
    PyObject *op;
    PyObject *names; /* pairs of a record within the dtype and its names, which can be changed in place */
    struct element element;
} elements[ELEMENT_SETS][WAYS];

static bool has_same_names(PyObject *pairs)
{
    for (Py_ssize_t i = 0; pairs && i < PyList_GET_SIZE(pairs); i++) {
        PyObject *pair = PyList_GET_ITEM(pairs, i);
        if (PyDataType_NAMES((PyArray_Descr *)PyTuple_GET_ITEM(pair, 0)) != PyTuple_GET_ITEM(pair, 1))
            return false;
    }
    return true;
}

static bool read_element(struct element *element, PyObject *object)
{
    *element = (struct element){
        .object = object,
        .dtype = (PyArray_Descr *)field(object, "dtype"),
        .code = field(object, "code"),
        .identity_bytes = number(object, "identity_bytes"),
        .partial_width = number(object, "partial_width"),
        .dtype_check = number(object, "dtype_check"),
        .check = number(object, "check"),
        .direct = number(object, "direct"),
        .padded = number(object, "padded"),
    };
    PyObject *kernel = field(object, "kernel"), *op = field(object, "op");
    if (op && PyUnicode_GET_LENGTH(op) &&
        !kernel_find(&element->kernel, PyUnicode_AsUTF8(kernel), PyUnicode_AsUTF8(op)))
        PyErr_Format(PyExc_TypeError, "op %R is not defined for the dtype %U", op, kernel);
    return !PyErr_Occurred();
}

const struct element *find_element(PyArray_Descr *dtype, PyObject *op)
{
    struct known_element *set = elements[set_for((uintptr_t)dtype + 3 * (uintptr_t)op, ELEMENT_SETS)];
    for (;;) {
        for (struct known_element *known = set; known < set + WAYS; known++)
            if (known->dtype == dtype && known->op == op && has_same_names(known->names))
                return &known->element;
        PyObject *names = PyDataType_HASFIELDS(dtype) ? CALL(hooks.names_within, (PyObject *)dtype) : NULL;
        PyObject *object =
            PyErr_Occurred()
                ? NULL
                : PyObject_Vectorcall(hooks.element_of, (PyObject *[]){(PyObject *)dtype, op}, op ? 2 : 1, NULL);
        struct element element;
        if (!object || !read_element(&element, object)) {
            drop_all((PyObject *[]){names, object}, 2);
            return NULL;
        }
        struct known_element *oldest = &set[WAYS - 1];
        PyObject *old[] = {(PyObject *)oldest->dtype, oldest->op, oldest->names, oldest->element.object};
        MAKE_ROOM(set);
        *set = (struct known_element){(PyArray_Descr *)Py_NewRef(dtype), Py_XNewRef(op), names, element};
        drop_all(old, 4);
    }
}

/* Dtypes that arrive */

static struct known_dtype {
    PyObject *code, *dtype;
} dtypes[DTYPE_SETS][WAYS];

PyArray_Descr *find_dtype(const char *code, size_t length)
{
    uint64_t key = 0;
    memcpy(&key, code, smaller(length, sizeof key));
    struct known_dtype *set = dtypes[set_for(key, DTYPE_SETS)];
    for (;;) {
        for (struct known_dtype *known = set; known < set + WAYS; known++)
            if (known->code && (size_t)PyBytes_GET_SIZE(known->code) == length &&
                !memcmp(PyBytes_AS_STRING(known->code), code, length))
                return own_dtype((PyArray_Descr *)known->dtype);
        PyObject *text = PyBytes_FromStringAndSize(code, length), *dtype = text ? CALL(hooks.dtype_of, text) : NULL;
        if (!dtype) {
            Py_XDECREF(text);
            return NULL;
        }
        PyObject *old[] = {set[WAYS - 1].code, set[WAYS - 1].dtype};
        MAKE_ROOM(set);
        *set = (struct known_dtype){text, dtype};
        drop_all(old, 2);
    }
}

PyArray_Descr *own_dtype(PyArray_Descr *dtype)
{
    return PyDataType_HASFIELDS(dtype) ? PyArray_DescrNewByteorder(dtype, NPY_IGNORE)
                                       : (PyArray_Descr *)Py_NewRef(dtype);
}
