/* compiled._native: the C library for Python, through the stable ABI. Clients, jobs and kernels
 * are capsules that free what they hold; compiled/_native.pyi gives the signatures. */
#pragma once

#define Py_LIMITED_API 0x030a0000
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <compiled_run.h>

#include "client/lib/client.h"

/* Raises compiled.Error, and returns null. */
PyObject *native_raise(const compiled_error *error);

/* Converters for PyArg_ParseTuple's "O&". */
int native_to_client(PyObject *capsule, void *client);
int native_to_job(PyObject *capsule, void *job);

/* Takes the job. If that is null, raises the error. */
PyObject *native_from_job(compiled_job *job, const compiled_error *error);

/* Takes a program, as the capsule that `load_program` wants. */
PyObject *native_from_code(compiled_program *code);

#define AUTO_OBJECT CLEANUP(release_object)

static inline void release_object(PyObject **object)
{
    Py_XDECREF(*object);
}

extern PyMethodDef native_aten_functions[], native_program_functions[], native_weight_functions[];
extern PyMethodDef native_client_functions[], native_submit_functions[], native_kernel_functions[];
extern PyMethodDef native_bind_functions[], native_model_functions[];
