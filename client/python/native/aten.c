#include "client/python/native/aten.h"

#include <dlfcn.h>

#include "client/run/layout.h"

#define ATEN_NAME "compiled_aten"
#define FUNCTION(field, symbol)              \
    {                                        \
        offsetof(struct aten, field), symbol \
    }

static const struct {
    size_t offset;
    const char *symbol;
} functions[] = {
    FUNCTION(get_data, "aoti_torch_get_data_ptr"),
    FUNCTION(get_dim, "aoti_torch_get_dim"),
    FUNCTION(get_sizes, "aoti_torch_get_sizes"),
    FUNCTION(get_strides, "aoti_torch_get_strides"),
    FUNCTION(get_dtype, "aoti_torch_get_dtype"),
    FUNCTION(get_device_type, "aoti_torch_get_device_type"),
    FUNCTION(is_defined, "aoti_torch_is_defined"),
    FUNCTION(new_handle, "aoti_torch_new_tensor_handle"),
    FUNCTION(delete_tensor, "aoti_torch_delete_tensor_object"),
    FUNCTION(empty, "aoti_torch_empty_strided"),
    FUNCTION(reinterpret, "aoti_torch__reinterpret_tensor"),
    FUNCTION(view_dtype, "aoti_torch_cpu_view_dtype"),
    FUNCTION(from_blob, "torch_from_blob"),
    FUNCTION(get_threads, "torch_get_num_threads"),
    FUNCTION(dispatch, "torch_call_dispatcher"),
    FUNCTION(new_list, "torch_new_list_reserve_size"),
    FUNCTION(list_push, "torch_list_push_back"),
    FUNCTION(list_size, "torch_list_size"),
    FUNCTION(list_item, "torch_list_get_item"),
    FUNCTION(delete_list, "torch_delete_list"),
    FUNCTION(new_string, "torch_new_string_handle"),
    FUNCTION(new_memory, "_Znwm"),
};

int native_to_aten(PyObject *capsule, void *aten)
{
    return (*(struct aten **)aten = PyCapsule_GetPointer(capsule, ATEN_NAME)) != NULL;
}

bool aten_describe(const struct aten *aten, aten_tensor *tensor, compiled_value *value)
{
    *value = (compiled_value){ .kind = COMPILED_TENSOR, .owner = tensor };
    DLTensor *described = &value->tensor;
    int32_t dtype, device;
    int64_t rank;
    if (aten->get_device_type(tensor, &device) || device != ATEN_CPU ||
        aten->get_dtype(tensor, &dtype) || !dtype_def(dtype) || aten->get_dim(tensor, &rank) ||
        aten->get_sizes(tensor, &described->shape) ||
        aten->get_strides(tensor, &described->strides) || aten->get_data(tensor, &described->data))
        return false;
    described->device.device_type = kDLCPU;
    described->dtype = dtype_to_dlpack(dtype_def(dtype));
    described->ndim = (int)rank;
    bool is_empty = false;
    for (int d = 0; d < described->ndim; d++)
        is_empty |= described->shape[d] == 0;
    return described->data || is_empty;
}

bool aten_adopt(const struct aten *aten, aten_tensor *tensor, compiled_value *value)
{
    bool described = aten_describe(aten, tensor, value);
    value->handle = tensor;
    value->release = aten->delete_tensor;
    return described;
}

static void release_kept(void *data, void *kept)
{
    (void)data;
    compiled_value_release(kept);
    free(kept);
}

/* A tensor of another type in the owner's storage. It has no elements, so that any size divides
 * its own, and starts `offset` elements into the owner. */
static aten_tensor *retyped(const struct aten *aten, aten_tensor *owner, int64_t offset,
                            enum dtype dtype)
{
    const int64_t size = 0, stride = 1;
    aten_tensor *place, *view = NULL;
    if (aten->reinterpret(owner, 1, &size, &stride, offset, &place))
        return NULL;
    aten->view_dtype(place, dtype, &view);
    aten->delete_tensor(place);
    return view;
}

static aten_tensor *view_of_owner(const struct aten *aten, aten_tensor *owner,
                                  const DLTensor *tensor)
{
    enum dtype dtype = dtype_from_dlpack(tensor->dtype);
    char *first = tensor_first_element(tensor);
    void *origin;
    int32_t own_dtype;
    if (aten->get_data(owner, &origin) || aten->get_dtype(owner, &own_dtype))
        return NULL;

    int64_t bytes = first && origin ? first - (char *)origin : 0;
    int64_t own_size = dtype_def(own_dtype)->size;
    aten_tensor *base = owner, *view = NULL;
    if (own_dtype != (int32_t)dtype) {
        if (!(base = retyped(aten, owner, bytes / own_size, dtype)))
            return NULL;
        bytes %= own_size;
    }
    aten->reinterpret(base, tensor->ndim, tensor->shape, tensor->strides,
                      bytes / dtype_def(dtype)->size, &view);
    if (base != owner)
        aten->delete_tensor(base);
    return view;
}

/* Sharing the owner's storage is what lets `wait_tensor` find its collective. */
aten_tensor *aten_view(const struct aten *aten, const compiled_value *value)
{
    const DLTensor *tensor = &value->tensor;
    if (value->owner)
        return view_of_owner(aten, value->owner, tensor);

    aten_tensor *view = NULL;
    compiled_value *kept = malloc(sizeof *kept);
    if (!kept || (*kept = compiled_value_retain(value)).kind == COMPILED_NONE) {
        free(kept);
        return NULL;
    }
    aten->from_blob(tensor_first_element(tensor), tensor->ndim, tensor->shape, tensor->strides, 0,
                    dtype_from_dlpack(tensor->dtype), ATEN_CPU, -1, &view, ATEN_STRIDED, NULL, 0,
                    release_kept, kept);
    return view;
}

bool aten_allocate(const struct aten *aten, size_t size, compiled_value *memory)
{
    enum dtype dtype = dtype_from_dlpack(memory->tensor.dtype);
    const int64_t count = (int64_t)(size / dtype_def(dtype)->size), stride = 1;
    aten_tensor *tensor;
    if (aten->empty(1, &count, &stride, dtype, ATEN_CPU, -1, &tensor))
        return false;
    memory->owner = memory->handle = tensor;
    memory->release = aten->delete_tensor;
    return !aten->get_data(tensor, &memory->tensor.data);
}

static void free_aten(PyObject *capsule)
{
    struct aten *aten = PyCapsule_GetPointer(capsule, ATEN_NAME);
    Py_DECREF(aten->torch);
    Py_DECREF(aten->wrap);
    Py_DECREF(aten->tensor_type);
    free(aten);
}

/* In the dynamic linker's order, so that a preloaded allocator's `new` meets its own `delete`. */
static void *find_symbol(void *library, const char *name)
{
    void *global = dlsym(RTLD_DEFAULT, name);
    return global ? global : dlsym(library, name);
}

static bool find_functions(struct aten *aten, const char *path)
{
    void *library = dlopen(path, RTLD_NOW | RTLD_NOLOAD);
    if (!library)
        return PyErr_Format(PyExc_ImportError, "%s is not loaded", path);
    for (size_t i = 0; i < COUNT_OF(functions); i++) {
        void *function = find_symbol(library, functions[i].symbol);
        if (!function)
            return PyErr_Format(PyExc_ImportError, "this PyTorch lacks %s", functions[i].symbol);
        memcpy((char *)aten + functions[i].offset, &function, sizeof function);
    }
    aten->to_object = find_symbol(library, "torch_tensor_to_pyobject");
    aten->last_error = find_symbol(library, "torch_exception_get_what_without_backtrace");
    return true;
}

/* The sample and the address of its TensorImpl test what objects.c assumes of a tensor object. */
static PyObject *open_aten(PyObject *module, PyObject *arguments)
{
    (void)module;
    AUTO_FREE struct aten *aten = calloc(1, sizeof *aten);
    if (!aten)
        return PyErr_NoMemory();
    PyObject *sample;
    const char *path;
    unsigned long long implementation;
    if (!PyArg_ParseTuple(arguments, "OOyOK", &aten->torch, &aten->wrap, &path, &sample,
                          &implementation) ||
        !find_functions(aten, path))
        return NULL;
    if (*(uintptr_t *)(sample + 1) != implementation)
        return PyErr_Format(PyExc_ImportError, "this PyTorch lays its tensors out in another way");
    Py_INCREF(aten->torch);
    Py_INCREF(aten->wrap);
    aten->tensor_type = PyObject_Type(sample);
    return PyCapsule_New(TAKE(aten), ATEN_NAME, free_aten);
}

static PyObject *note_fork(PyObject *module, PyObject *capsule)
{
    (void)module;
    struct aten *aten;
    if (!native_to_aten(capsule, &aten))
        return NULL;
    aten->forked = true;
    Py_RETURN_NONE;
}

PyMethodDef native_aten_functions[] = {
    { "open_aten", open_aten, METH_VARARGS, NULL },
    { "note_fork", note_fork, METH_O, NULL },
    { 0 },
};
