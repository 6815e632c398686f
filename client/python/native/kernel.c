/* Calls Inductor's C++ kernels. One binding serves them all, so that no kernel has to include
 * Python.h, and many can share a module. compiled/_cxx.py writes the entry that it calls. */
#include "client/python/native/native.h"

#define KERNEL_NAME "compiled_kernel"

/* Catches what the kernel or `data_of` throws, and passes its text to `fail`. Argument i is
 * words[i], or reals[i] if it is a float. */
typedef void kernel_entry(const int64_t *words, const float *reals, void *data_of,
                          void (*fail)(const char *));

struct kernel {
    compiled_module *module;
    kernel_entry *entry;
    void *data_of; /* PyTorch's function from a tensor to its data */
    Py_ssize_t count;
    char codes[]; /* for each argument: t(ensor), i(nteger), a(ddress) or f(loat) */
};

static void raise_runtime_error(const char *message)
{
    PyErr_Format(PyExc_RuntimeError, "%s", message);
}

static PyObject *call_kernel(PyObject *capsule, PyObject *const *arguments, Py_ssize_t count)
{
    const struct kernel *kernel = PyCapsule_GetPointer(capsule, KERNEL_NAME);
    if (count != kernel->count)
        return PyErr_Format(PyExc_RuntimeError, "requires %zd args", kernel->count);
    int64_t words[count + 1];
    float reals[count + 1];
    for (Py_ssize_t i = 0; i < count; i++) {
        char code = kernel->codes[i];
        if (code == 't') {
            words[i] = (intptr_t)arguments[i];
            continue;
        }
        if (code == 'f')
            reals[i] = (float)PyFloat_AsDouble(arguments[i]);
        else if (code == 'i')
            words[i] = PyLong_AsSsize_t(arguments[i]);
        else
            words[i] = (intptr_t)PyLong_AsVoidPtr(arguments[i]);
        if (PyErr_Occurred())
            return PyErr_Format(PyExc_RuntimeError, "expected %s arg",
                                code == 'f' ? "float" : "int");
    }
    kernel->entry(words, reals, kernel->data_of, raise_runtime_error);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

static void free_kernel(PyObject *capsule)
{
    struct kernel *kernel = PyCapsule_GetPointer(capsule, KERNEL_NAME);
    compiled_module_free(kernel->module);
    free(kernel);
}

static PyObject *load_kernel(PyObject *self, PyObject *arguments)
{
    (void)self;
    compiled_job *job;
    const char *name, *codes;
    Py_ssize_t count;
    unsigned long long data_of;
    if (!PyArg_ParseTuple(arguments, "O&ss#K", native_to_job, &job, &name, &codes, &count,
                          &data_of))
        return NULL;
    compiled_error error;
    AUTO_MODULE compiled_module *module = compiled_load(job, &error);
    kernel_entry *entry = module ? compiled_module_symbol(module, name, &error) : NULL;
    if (!entry)
        return native_raise(&error);

    struct kernel *kernel = malloc(sizeof *kernel + count);
    if (!kernel)
        return PyErr_NoMemory();
    *kernel = (struct kernel){ TAKE(module), entry, (void *)(uintptr_t)data_of, count };
    memcpy(kernel->codes, codes, count);
    static PyMethodDef method = { "kernel", (PyCFunction)(void (*)(void))call_kernel, METH_FASTCALL,
                                  NULL };
    PyObject *capsule = PyCapsule_New(kernel, KERNEL_NAME, free_kernel);
    PyObject *function = capsule ? PyCFunction_New(&method, capsule) : NULL;
    Py_XDECREF(capsule);
    return function;
}

static PyObject *is_loadable(PyObject *self, PyObject *capsule)
{
    (void)self;
    compiled_job *job;
    if (!native_to_job(capsule, &job))
        return NULL;
    AUTO_MODULE compiled_module *module = compiled_load(job, NULL);
    return PyBool_FromLong(module != NULL);
}

PyMethodDef native_kernel_functions[] = {
    { "load_kernel", load_kernel, METH_VARARGS, NULL },
    { "is_loadable", is_loadable, METH_O, NULL },
    { 0 },
};
