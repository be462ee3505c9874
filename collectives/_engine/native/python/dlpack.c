/* An array on the memory of a DLPack capsule. np.from_dlpack and its checks take longer than a small call. */
#include "binding.h"

enum { DLPACK_CPU = 1 };

/* As the DLPack standard lays it out. An unversioned capsule points at one. */
struct dlpack_tensor {
    char *data;
    int32_t device_type, device_id;
    int32_t axes;
    uint8_t type_code, bits;
    uint16_t lanes;
    int64_t *lengths, *strides; /* strides count elements, and are NULL for C order */
    uint64_t byte_offset;
};

static bool is_in_c_order(const struct dlpack_tensor *tensor)
{
    int64_t stride = 1;
    for (int axis = tensor->axes - 1; tensor->strides && axis >= 0; stride *= tensor->lengths[axis--])
        if (tensor->lengths[axis] != 1 && tensor->strides[axis] != stride)
            return false;
    return true;
}

/* view_of_dlpack(capsule, dtype, elements between the start of the storage and the tensor)
 * None unless the tensor is on the CPU, in C order, and has a storage. The array keeps the capsule alive. */
PyObject *view_of_dlpack(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count)
{
    const struct dlpack_tensor *tensor = has_arguments(count, 3, 3) ? PyCapsule_GetPointer(args[0], "dltensor") : NULL;
    size_t offset = tensor ? PyLong_AsSize_t(args[2]) : 0;
    if (PyErr_Occurred())
        return NULL;
    PyArray_Descr *dtype = (PyArray_Descr *)args[1];
    if (!PyArray_DescrCheck(dtype) || PyDataType_ELSIZE(dtype) * 8 != tensor->bits * tensor->lanes)
        return PyErr_Format(PyExc_TypeError, "the dtype is not that of the tensor");

    uintptr_t address = (uintptr_t)tensor->data + tensor->byte_offset;
    bool has_storage = address > offset * PyDataType_ELSIZE(dtype); /* one that was freed starts at address 0 */
    if (tensor->device_type != DLPACK_CPU || tensor->axes > NPY_MAXDIMS || !has_storage || !is_in_c_order(tensor))
        Py_RETURN_NONE;
    npy_intp lengths[NPY_MAXDIMS];
    for (int axis = 0; axis < tensor->axes; axis++)
        lengths[axis] = tensor->lengths[axis];
    PyObject *array = PyArray_NewFromDescr(&PyArray_Type, (PyArray_Descr *)Py_NewRef(dtype), tensor->axes, lengths,
                                           NULL, (void *)address, NPY_ARRAY_CARRAY, NULL);
    if (array && PyArray_SetBaseObject((PyArrayObject *)array, Py_NewRef(args[0])))
        Py_CLEAR(array);
    return array;
}
