/* Tells, on each call, whether the frozen inputs are still what they were. */
#include "client/python/native/aten.h"
#include "client/run/layout.h"

#define STAMPS_NAME "compiled_stamps"

/* What a weight was. Nothing here keeps it alive, so `object` is only ever compared. */
struct stamp {
    Py_ssize_t position; /* among a call's values */
    const PyObject *object;
    const void *data;
    uint64_t layout;   /* a digest of its type, sizes and strides */
    long long version; /* -1 if it has none */
    size_t size;       /* of `bytes`, a copy of how its memory starts */
    char *bytes;
};

struct stamps {
    const struct aten *aten; /* which lasts as long as the process */
    PyObject *version_name;
    size_t count;
    struct stamp items[];
};

static void free_stamps(PyObject *capsule)
{
    struct stamps *stamps = PyCapsule_GetPointer(capsule, STAMPS_NAME);
    for (size_t i = 0; i < stamps->count; i++)
        free(stamps->items[i].bytes);
    Py_XDECREF(stamps->version_name);
    free(stamps);
}

static long long version_of(const struct stamps *stamps, PyObject *tensor)
{
    AUTO_OBJECT PyObject *version = PyObject_GetAttr(tensor, stamps->version_name);
    if (version)
        return PyLong_AsLongLong(version);
    PyErr_Clear();
    return -1;
}

static uint64_t digest_layout(const DLTensor *tensor)
{
    uint64_t digest = dtype_from_dlpack(tensor->dtype);
    for (int d = 0; d < tensor->ndim; d++)
        digest =
            (digest * 1000003 + (uint64_t)tensor->shape[d]) * 8191 + (uint64_t)tensor->strides[d];
    return digest;
}

/* False if it is no tensor with data on the CPU. */
static bool find_memory(const struct aten *aten, PyObject *object, struct stamp *stamp,
                        size_t *span)
{
    compiled_value value;
    struct layout layout;
    if (!value_from_object(aten, object, &value)) {
        PyErr_Clear();
        return false;
    }
    const DLTensor *tensor = &value.tensor;
    stamp->data = tensor->data;
    stamp->layout = digest_layout(tensor);
    return value.kind == COMPILED_TENSOR &&
           layout_of_tensor(&layout, tensor, dtype_def(dtype_from_dlpack(tensor->dtype)),
                            tensor->ndim, NULL) &&
           layout_span(&layout, span);
}

static bool take_stamp(const struct stamps *stamps, PyObject *values, PyObject *request,
                       struct stamp *stamp)
{
    Py_ssize_t most;
    if (!PyArg_ParseTuple(request, "nn", &stamp->position, &most))
        return false;
    PyObject *tensor = PyList_GetItem(values, stamp->position);
    size_t span;
    if (!tensor || !find_memory(stamps->aten, tensor, stamp, &span))
        return PyErr_Format(PyExc_TypeError, "a weight has no data on the CPU");
    stamp->object = tensor;
    stamp->version = version_of(stamps, tensor);
    stamp->size = stamp->version >= 0 && (size_t)most < span ? (size_t)most : span;
    if (stamp->size == 0)
        return true;
    if (!(stamp->bytes = malloc(stamp->size)))
        return PyErr_NoMemory();
    memcpy(stamp->bytes, stamp->data, stamp->size);
    return true;
}

static PyObject *take_stamps(PyObject *module, PyObject *arguments)
{
    (void)module;
    struct aten *aten;
    PyObject *values, *requests;
    if (!PyArg_ParseTuple(arguments, "O&O!O!", native_to_aten, &aten, &PyList_Type, &values,
                          &PyTuple_Type, &requests))
        return NULL;
    size_t count = PyTuple_Size(requests);
    struct stamps *stamps = calloc(1, sizeof *stamps + count * sizeof *stamps->items);
    if (!stamps)
        return PyErr_NoMemory();
    AUTO_OBJECT PyObject *capsule = PyCapsule_New(stamps, STAMPS_NAME, free_stamps);
    if (!capsule) {
        free(stamps);
        return NULL;
    }
    stamps->aten = aten;
    stamps->count = count;
    bool done = (stamps->version_name = PyUnicode_InternFromString("_version")) != NULL;
    for (size_t i = 0; done && i < count; i++) {
        PyObject *request = PyTuple_GetItem(requests, (Py_ssize_t)i);
        done = take_stamp(stamps, values, request, &stamps->items[i]);
    }
    return done ? TAKE(capsule) : NULL;
}

static bool is_unchanged(const struct stamps *stamps, const struct stamp *stamp, PyObject *values)
{
    PyObject *tensor = PyList_GetItem(values, stamp->position);
    compiled_value now;
    return tensor == stamp->object && tensor_describe(stamps->aten, tensor, &now) &&
           now.tensor.data == stamp->data && digest_layout(&now.tensor) == stamp->layout &&
           (stamp->version < 0 || version_of(stamps, tensor) == stamp->version) &&
           (stamp->size == 0 || memcmp(stamp->data, stamp->bytes, stamp->size) == 0);
}

static PyObject *find_changes(PyObject *module, PyObject *arguments)
{
    (void)module;
    PyObject *capsule, *values;
    if (!PyArg_ParseTuple(arguments, "OO!", &capsule, &PyList_Type, &values))
        return NULL;
    const struct stamps *stamps = PyCapsule_GetPointer(capsule, STAMPS_NAME);
    PyObject *changed = stamps ? PyList_New(0) : NULL;
    for (size_t i = 0; changed && i < stamps->count; i++) {
        if (is_unchanged(stamps, &stamps->items[i], values))
            continue;
        AUTO_OBJECT PyObject *position = PyLong_FromSsize_t(stamps->items[i].position);
        if (!position || PyList_Append(changed, position) < 0)
            Py_CLEAR(changed);
    }
    return changed;
}

static PyObject *find_unchanged(PyObject *module, PyObject *const *arguments, Py_ssize_t count)
{
    (void)module;
    if (count != 2 || !PyDict_Check(arguments[0]))
        return PyErr_Format(PyExc_TypeError, "find_unchanged takes a dict and a list");
    PyObject *key, *borrowed;
    for (Py_ssize_t next = 0; PyDict_Next(arguments[0], &next, &key, &borrowed);) {
        AUTO_OBJECT PyObject *entry = Py_NewRef(borrowed); /* a collection may remove it */
        PyObject *capsule = PyTuple_GetItem(entry, 0);
        const struct stamps *stamps = capsule ? PyCapsule_GetPointer(capsule, STAMPS_NAME) : NULL;
        size_t same = 0;
        while (stamps && same < stamps->count &&
               is_unchanged(stamps, &stamps->items[same], arguments[1]))
            same++;
        if (!stamps || PyErr_Occurred())
            return NULL;
        if (same == stamps->count)
            return TAKE(entry);
    }
    Py_RETURN_NONE;
}

PyMethodDef native_weight_functions[] = {
    { "take_stamps", take_stamps, METH_VARARGS, NULL },
    { "find_changes", find_changes, METH_VARARGS, NULL },
    { "find_unchanged", (PyCFunction)(void (*)(void))find_unchanged, METH_FASTCALL, NULL },
    { 0 },
};
