/* The extension module. */
#define IMPORTS_NUMPY
#include "binding.h"

#include <linux/memfd.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "../kernels/copy.h"

struct hooks hooks;
PyTypeObject *RequestType, *StateType;

static bool read_hook(PyObject *source, const char *name, PyObject **hook)
{
    PyObject *value = PyObject_GetAttrString(source, name);
    if (value)
        Py_XSETREF(*hook, value);
    return value != NULL;
}

/* Their base classes are Python's, so they cannot be made before the hooks are known. */
static bool make_types(void)
{
    return (RequestType || (RequestType = make_request_type(hooks.Request))) &&
           (StateType || (StateType = make_state_type(hooks.RequestState)));
}

static PyObject *install(PyObject *Py_UNUSED(module), PyObject *source)
{
#define READ_HOOK(name) read_hook(source, #name, &hooks.name) &&
    return EACH_HOOK(READ_HOOK) make_types() ? Py_NewRef(Py_None) : NULL;
}

/* segment_bytes(geometry, ranks) */
static PyObject *size_of_segment(PyObject *Py_UNUSED(module), PyObject *args)
{
    struct geometry sizes;
    int count;
    if (!PyArg_ParseTuple(args, "(nnn)i", &sizes.frame_bytes, &sizes.ring_bytes, &sizes.pool_blocks, &count))
        return NULL;
    return PyLong_FromSize_t(segment_bytes(sizes, count));
}

/* Under Yama, lets that process and its descendants read our memory. Without Yama this fails, and they may anyway. */
static PyObject *set_ptracer(PyObject *Py_UNUSED(module), PyObject *args)
{
    int pid;
    if (!PyArg_ParseTuple(args, "i", &pid))
        return NULL;
    return PyBool_FromLong(pid > 0 && !prctl(PR_SET_PTRACER, (unsigned long)pid, 0UL, 0UL, 0UL));
}

/* Pythons that were built against an old C library, such as conda's, lack os.memfd_create. */
static PyObject *create_memory(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing))
{
    long memory = syscall(SYS_memfd_create, "collectives", MFD_CLOEXEC);
    return memory < 0 ? PyErr_SetFromErrno(PyExc_OSError) : PyLong_FromLong(memory);
}

static PyMethodDef functions[] = {
    {"install", install, METH_O, NULL},
    {"install_mpi", install_mpi, METH_VARARGS, NULL},
    {"end_mpi_requests", end_mpi_requests, METH_O, NULL},
    {"wait_briefly_for_all", wait_briefly_for_all, METH_O, NULL},
    {"wait_briefly_for_any", wait_briefly_for_any, METH_O, NULL},
    {"view_of_dlpack", (PyCFunction)(void (*)(void))view_of_dlpack, METH_FASTCALL, NULL},
    {"segment_bytes", size_of_segment, METH_VARARGS, NULL},
    {"set_ptracer", set_ptracer, METH_VARARGS, NULL},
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
