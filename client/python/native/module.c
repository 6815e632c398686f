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

/* NOLINTNEXTLINE(readability-identifier-naming): Python looks for this name. */
PyMODINIT_FUNC PyInit__native(void);

PyMODINIT_FUNC PyInit__native(void)
{
    static PyModuleDef definition = { PyModuleDef_HEAD_INIT, .m_name = "compiled._native" };
    PyMethodDef *const tables[] = {
        native_client_functions, native_submit_functions,  native_kernel_functions,
        native_aten_functions,   native_program_functions,
    };
    PyObject *module = PyModule_Create(&definition);
    for (size_t i = 0; module && i < COUNT_OF(tables); i++) {
        if (PyModule_AddFunctions(module, tables[i]) < 0)
            Py_CLEAR(module);
    }
    return module;
}
