/* Stands in for a method of `Group` that only passes its arguments on to the group's context, or for one of MPI that
 * has a short path. It spares the Python frame. To all that inspects it, it is that function. See
 * _core/entry/forwarding.py. */
#include "../binding.h"

enum { MOST_PARAMETERS = 12 };

typedef struct {
    PyObject ob_base;
    vectorcallfunc vectorcall;
    PyObject *function;
    PyObject *names, *defaults; /* of its parameters */
    Py_ssize_t positional;      /* how many of them need no keyword */
    unsigned required, passed;  /* a bit for each; one that is not passed on must have its default */
    entry_fn *entry;            /* one of these two is NULL */
    short_path_fn *short_path;
    PyObject *constants; /* the entry's arguments, */
    PyObject *sources;   /* and for each, as bytes: the parameter that replaces it, counted from 1 */
    PyObject *attribute, *weak_references;
} MethodObject;

static Py_ssize_t place_of(const MethodObject *self, PyObject *keyword)
{
    Py_ssize_t place = PyTuple_GET_SIZE(self->names) - 1;
    while (place >= 0 && PyTuple_GET_ITEM(self->names, place) != keyword)
        place--;
    return place;
}

/* False for a call that is wrong, or for which the body does more than pass it on. */
static bool bind_arguments(const MethodObject *self, PyObject *const *args, Py_ssize_t count, PyObject *keywords,
                           PyObject **values)
{
    if (count > self->positional)
        return false;
    for (Py_ssize_t place = 0; place < PyTuple_GET_SIZE(self->defaults); place++)
        values[place] = PyTuple_GET_ITEM(self->defaults, place);
    unsigned given = 0;
    for (Py_ssize_t i = 0; i < count + (keywords ? PyTuple_GET_SIZE(keywords) : 0); i++) {
        Py_ssize_t place = i < count ? i : place_of(self, PyTuple_GET_ITEM(keywords, i - count));
        if (place < 0 || given >> place & 1 || (!(self->passed >> place & 1) && args[i] != values[place]))
            return false;
        given |= 1u << place;
        values[place] = args[i];
    }
    return (given & self->required) == self->required;
}

static PyObject *forward(const MethodObject *self, PyObject *target, PyObject *const *values)
{
    PyObject *args[MOST_PARAMETERS];
    Py_ssize_t count = PyTuple_GET_SIZE(self->constants);
    for (Py_ssize_t i = 0; i < count; i++) {
        int source = PyBytes_AS_STRING(self->sources)[i];
        args[i] = source ? values[source - 1] : PyTuple_GET_ITEM(self->constants, i);
    }
    if (self->short_path)
        return self->short_path(target, args);
    return Py_IS_TYPE(target, &ContextType) ? self->entry((ContextObject *)target, args, count) : NULL;
}

static PyObject *call(PyObject *object, PyObject *const *args, size_t flagged_count, PyObject *keywords)
{
    MethodObject *self = (MethodObject *)object;
    Py_ssize_t count = PyVectorcall_NARGS(flagged_count);
    PyObject *values[MOST_PARAMETERS], *result = NULL;
    if (count && bind_arguments(self, args + 1, count - 1, keywords, values)) {
        PyObject *target = PyObject_GetAttr(args[0], self->attribute);
        result = target ? forward(self, target, values) : NULL;
        Py_XDECREF(target);
    }
    return result || PyErr_Occurred() ? result : PyObject_Vectorcall(self->function, args, flagged_count, keywords);
}

static entry_fn *entry_named(const char *name)
{
    for (const PyMethodDef *method = ContextType.tp_methods; method->ml_name; method++)
        if (method->ml_flags == METH_FASTCALL && !strcmp(method->ml_name, name))
            return (entry_fn *)(void (*)(void))method->ml_meth;
    return NULL;
}

static PyObject *new_method(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(options))
{
    MethodObject read = {.vectorcall = call};
    const char *entry;
    if (!PyArg_ParseTuple(args, "OO!O!nIUsO!S", &read.function, &PyTuple_Type, &read.names, &PyTuple_Type,
                          &read.defaults, &read.positional, &read.required, &read.attribute, &entry, &PyTuple_Type,
                          &read.constants, &read.sources))
        return NULL;
    Py_ssize_t parameters = PyTuple_GET_SIZE(read.names), arguments = PyTuple_GET_SIZE(read.constants);
    read.entry = entry_named(entry);
    read.short_path = short_path_named(entry, arguments);
    bool sound = (read.entry || read.short_path) && parameters <= MOST_PARAMETERS && arguments <= MOST_PARAMETERS &&
                 PyTuple_GET_SIZE(read.defaults) == parameters && read.positional <= parameters &&
                 PyBytes_GET_SIZE(read.sources) == arguments;
    for (Py_ssize_t i = 0; sound && i < arguments; i++) {
        uint8_t source = PyBytes_AS_STRING(read.sources)[i];
        if ((sound = source <= parameters))
            read.passed |= 1u << source >> 1;
    }
    if (!sound)
        return PyErr_Format(PyExc_ValueError, "%R cannot be forwarded", read.function);
    MethodObject *self = (MethodObject *)PyType_GenericAlloc(type, 0);
    if (self) {
        read.ob_base = self->ob_base;
        *self = read;
        PyObject *held[] = {self->function,  self->names,   self->defaults,
                            self->constants, self->sources, self->attribute};
        for (size_t i = 0; i < sizeof held / sizeof *held; i++)
            Py_INCREF(held[i]);
    }
    return (PyObject *)self;
}

static void dealloc(PyObject *object)
{
    MethodObject *self = (MethodObject *)object;
    PyObject_ClearWeakRefs(object);
    PyObject *held[] = {self->function, self->names, self->defaults, self->constants, self->sources, self->attribute};
    for (size_t i = 0; i < sizeof held / sizeof *held; i++)
        Py_DECREF(held[i]);
    PyObject_Free(self);
}

static PyObject *bind_to_owner(PyObject *self, PyObject *owner, PyObject *Py_UNUSED(type))
{
    return owner && owner != Py_None ? PyMethod_New(self, owner) : Py_NewRef(self);
}

static PyObject *get_attribute(PyObject *self, PyObject *name)
{
    bool ours = !PyUnicode_CompareWithASCIIString(name, "__reduce_ex__");
    return ours ? PyObject_GenericGetAttr(self, name) : PyObject_GetAttr(((MethodObject *)self)->function, name);
}

static PyObject *pickle_by_name(PyObject *self, PyObject *Py_UNUSED(protocol))
{
    return PyObject_GetAttrString(self, "__qualname__");
}

static PyMethodDef methods[] = {{"__reduce_ex__", pickle_by_name, METH_O, NULL}, {0}};

PyTypeObject MethodType = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "collectives._engine._native.Method",
    .tp_basicsize = sizeof(MethodObject),
    .tp_flags = Py_TPFLAGS_HAVE_VECTORCALL | Py_TPFLAGS_METHOD_DESCRIPTOR,
    .tp_vectorcall_offset = offsetof(MethodObject, vectorcall),
    .tp_weaklistoffset = offsetof(MethodObject, weak_references),
    .tp_new = new_method,
    .tp_dealloc = dealloc,
    .tp_call = PyVectorcall_Call,
    .tp_descr_get = bind_to_owner,
    .tp_getattro = get_attribute,
    .tp_methods = methods,
};
