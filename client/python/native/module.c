#include "client/python/native/native.h"

PyObject *native_raise(const compiled_error *error)
{
    PyObject *module = PyImport_ImportModule("compiled._errors");
    PyObject *exception =
        module ? PyObject_CallMethod(module, "error_from_c", "iy", (int)error->code, error->message)
               : NULL;
    if (exception)
        PyErr_SetObject((PyObject *)Py_TYPE(exception), exception);
    Py_XDECREF(exception);
    Py_XDECREF(module);
    return NULL;
}

/* Such a build lays objects out in another way, yet loads a module for the stable ABI. */
static bool is_free_threaded(void)
{
    PyObject *object = PySys_GetObject("abiflags");
    const char *flags = object ? PyUnicode_AsUTF8AndSize(object, NULL) : NULL;
    return flags && strchr(flags, 't');
}

/* NOLINTNEXTLINE(readability-identifier-naming): Python looks for this name. */
PyMODINIT_FUNC PyInit__native(void);

PyMODINIT_FUNC PyInit__native(void)
{
    if (is_free_threaded())
        return PyErr_Format(PyExc_ImportError, "compiled does not support free-threaded Python");
    static PyModuleDef definition = { PyModuleDef_HEAD_INIT, .m_name = "compiled._native" };
    PyMethodDef *const tables[] = {
        native_client_functions, native_submit_functions,  native_kernel_functions,
        native_aten_functions,   native_program_functions, native_weight_functions,
        native_bind_functions,   native_model_functions,
    };
    PyObject *module = PyModule_Create(&definition);
    for (size_t i = 0; module && i < COUNT_OF(tables); i++) {
        if (PyModule_AddFunctions(module, tables[i]) < 0)
            Py_CLEAR(module);
    }
    return module;
}
