/* Stands in for a method of `Group`. It tries the group's shortcuts, and calls the Python function if they decline.
 * To all that inspects it, it is that function. See _core/shortcuts.py. */
#include "binding.h"

enum { MOST_PARAMETERS = 12 };

typedef struct {
    PyObject ob_base;
    vectorcallfunc vectorcall;
    PyObject *function, *name;
    PyObject *keywords, *defaults; /* as `enum argument`, then those that only the function understands */
    PyObject *positional;          /* bytes: where in those each positional parameter stands */
    unsigned required;             /* a bit for each */
    PyObject *attribute, *weak_references;
} MethodObject;

static Py_ssize_t place_of(const MethodObject *self, PyObject *keyword)
{
    Py_ssize_t place = PyTuple_GET_SIZE(self->keywords) - 1;
    while (place >= 0 && PyTuple_GET_ITEM(self->keywords, place) != keyword)
        place--;
    return place;
}

/* False for a call that is wrong, or that asks for more than the shortcuts know of. */
static bool bind(const MethodObject *self, PyObject *const *args, Py_ssize_t count, PyObject *keywords,
                 PyObject **values)
{
    if (count > PyBytes_GET_SIZE(self->positional))
        return false;
    for (int place = 0; place < ARGUMENTS; place++)
        values[place] = PyTuple_GET_ITEM(self->defaults, place);
    unsigned given = 0;
    for (Py_ssize_t i = 0; i < count + (keywords ? PyTuple_GET_SIZE(keywords) : 0); i++) {
        Py_ssize_t place =
            i < count ? PyBytes_AS_STRING(self->positional)[i] : place_of(self, PyTuple_GET_ITEM(keywords, i - count));
        if (place < 0 || given >> place & 1 ||
            (place >= ARGUMENTS && args[i] != PyTuple_GET_ITEM(self->defaults, place)))
            return false;
        given |= 1u << place;
        values[place] = args[i];
    }
    return (given & self->required) == self->required;
}

static bool takes(const MethodObject *self, enum argument argument)
{
    return PyTuple_GET_ITEM(self->keywords, argument) != Py_None;
}

static PyObject *call(PyObject *object, PyObject *const *args, size_t flagged_count, PyObject *keywords)
{
    MethodObject *self = (MethodObject *)object;
    Py_ssize_t count = PyVectorcall_NARGS(flagged_count);
    PyObject *values[MOST_PARAMETERS], *result = NULL;
    if (count && bind(self, args + 1, count - 1, keywords, values)) {
        PyObject *shortcuts = PyObject_GetAttr(args[0], self->attribute);
        if (shortcuts && Py_IS_TYPE(shortcuts, &ShortcutsType))
            result = takes(self, TAG) ? shortcuts_exchange(shortcuts, takes(self, X) ? values[X] : NULL, values)
                                      : shortcuts_run(shortcuts, self->name, values);
        Py_XDECREF(shortcuts);
    }
    return result || PyErr_Occurred() ? result : PyObject_Vectorcall(self->function, args, flagged_count, keywords);
}

static PyObject *new_method(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(options))
{
    PyObject *function, *name, *attribute, *keywords, *defaults, *positional;
    unsigned required;
    if (!PyArg_ParseTuple(args, "OUUO!O!SI", &function, &name, &attribute, &PyTuple_Type, &keywords, &PyTuple_Type,
                          &defaults, &positional, &required))
        return NULL;
    Py_ssize_t count = PyTuple_GET_SIZE(keywords);
    bool sound = count >= ARGUMENTS && count <= MOST_PARAMETERS && PyTuple_GET_SIZE(defaults) == count;
    for (Py_ssize_t i = 0; i < PyBytes_GET_SIZE(positional); i++)
        sound &= (uint8_t)PyBytes_AS_STRING(positional)[i] < count;
    if (!sound)
        return PyErr_Format(PyExc_ValueError, "the parameters of %U do not fit a shortcut", name);
    MethodObject *self = (MethodObject *)PyType_GenericAlloc(type, 0);
    if (self) {
        self->vectorcall = call;
        self->function = Py_NewRef(function);
        self->name = Py_NewRef(name);
        self->attribute = Py_NewRef(attribute);
        self->keywords = Py_NewRef(keywords);
        self->defaults = Py_NewRef(defaults);
        self->positional = Py_NewRef(positional);
        self->required = required;
    }
    return (PyObject *)self;
}

static void dealloc(PyObject *object)
{
    MethodObject *self = (MethodObject *)object;
    PyObject_ClearWeakRefs(object);
    PyObject *held[] = {self->function, self->name, self->attribute, self->keywords, self->defaults, self->positional};
    for (size_t i = 0; i < sizeof held / sizeof *held; i++)
        Py_DECREF(held[i]);
    PyObject_Free(self);
}

static PyObject *bind_to_group(PyObject *self, PyObject *group, PyObject *Py_UNUSED(type))
{
    return group && group != Py_None ? PyMethod_New(self, group) : Py_NewRef(self);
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
    .tp_descr_get = bind_to_group,
    .tp_getattro = get_attribute,
    .tp_methods = methods,
};
