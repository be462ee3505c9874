/* The extension module. */
#define IMPORTS_NUMPY
#include "binding.h"

#include <linux/memfd.h>
#include <sys/syscall.h>

#include "../kernels/copy.h"

struct hooks hooks;
PyTypeObject *RequestType;

static bool read_hook(PyObject *source, const char *name, PyObject **hook)
{
    PyObject *value = PyObject_GetAttrString(source, name);
    if (value)
        Py_XSETREF(*hook, value);
    return value != NULL;
}

static PyObject *install(PyObject *Py_UNUSED(module), PyObject *source)
{
#define READ_HOOK(name) read_hook(source, #name, &hooks.name) &&
    if (EACH_HOOK(READ_HOOK)(RequestType || (RequestType = make_request_type(hooks.Request))))
        Py_RETURN_NONE;
    return NULL;
}

static PyObject *size_of_ring(PyObject *Py_UNUSED(module), PyObject *frame_bytes)
{
    size_t bytes = PyLong_AsSize_t(frame_bytes);
    return PyErr_Occurred() ? NULL : PyLong_FromSize_t(ring_bytes(bytes));
}

/* Pythons that were built against an old C library, such as conda's, lack os.memfd_create. */
static PyObject *create_memory(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing))
{
    long memory = syscall(SYS_memfd_create, "collectives", MFD_CLOEXEC);
    return memory < 0 ? PyErr_SetFromErrno(PyExc_OSError) : PyLong_FromLong(memory);
}

static PyMethodDef functions[] = {
    {"install", install, METH_O, NULL},
    {"wait_briefly_for_all", wait_briefly_for_all, METH_O, NULL},
    {"wait_briefly_for_any", wait_briefly_for_any, METH_O, NULL},
    {"ring_bytes", size_of_ring, METH_O, NULL},
    {"create_memory", create_memory, METH_NOARGS, NULL},
    {0},
};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_native", .m_size = -1, .m_methods = functions};

PyMODINIT_FUNC PyInit__native(void)
{
    import_array();
    inspect_host();
    count_forks();
    PyObject *module = PyModule_Create(&definition);
    PyTypeObject *types[] = {&EngineType, &PlanType, &ContextType, &MethodType};
    for (size_t i = 0; module && i < sizeof types / sizeof *types; i++)
        if (PyModule_AddType(module, types[i]))
            Py_CLEAR(module);
    if (module && PyModule_AddIntConstant(module, "uses_vectors", use_vectors))
        Py_CLEAR(module);
    return module;
}
