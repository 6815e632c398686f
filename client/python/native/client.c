/* Connecting, waiting and results. Whatever may block releases the interpreter's lock. */
#include "client/python/native/native.h"

#include <sys/param.h>

#define CLIENT_NAME "compiled_client"
#define JOB_NAME "compiled_job"

/* Python's signal handlers run only when they are asked to. */
enum {
    SIGNAL_CHECK_MS = 100
};

int native_to_client(PyObject *capsule, void *client)
{
    return (*(compiled_client **)client = PyCapsule_GetPointer(capsule, CLIENT_NAME)) != NULL;
}

int native_to_job(PyObject *capsule, void *job)
{
    return (*(compiled_job **)job = PyCapsule_GetPointer(capsule, JOB_NAME)) != NULL;
}

static void free_client(PyObject *capsule)
{
    compiled_disconnect(PyCapsule_GetPointer(capsule, CLIENT_NAME));
}

static void free_job(PyObject *capsule)
{
    compiled_job_free(PyCapsule_GetPointer(capsule, JOB_NAME));
}

PyObject *native_from_job(compiled_job *job, const compiled_error *error)
{
    return job ? PyCapsule_New(job, JOB_NAME, free_job) : native_raise(error);
}

static PyObject *connect_client(PyObject *module, PyObject *arguments)
{
    (void)module;
    compiled_options options = { 0 };
    if (!PyArg_ParseTuple(arguments, "y", &options.daemon))
        return NULL;
    compiled_error error;
    PyThreadState *thread = PyEval_SaveThread();
    compiled_client *client = compiled_connect(&options, &error);
    PyEval_RestoreThread(thread);
    return client ? PyCapsule_New(client, CLIENT_NAME, free_client) : native_raise(&error);
}

/* False if the job outlasts the timeout. */
static PyObject *wait_for_job(PyObject *module, PyObject *arguments)
{
    (void)module;
    compiled_job *job;
    double seconds;
    if (!PyArg_ParseTuple(arguments, "O&d", native_to_job, &job, &seconds))
        return NULL;
    double left_ms = MAX(seconds, 0) * 1000;
    do {
        compiled_error error;
        PyThreadState *thread = PyEval_SaveThread();
        bool succeeded = compiled_job_wait(job, (int)MIN(left_ms, SIGNAL_CHECK_MS), &error);
        PyEval_RestoreThread(thread);
        if (!succeeded && error.code != COMPILED_ERROR_TIMEOUT)
            return native_raise(&error);
        if (succeeded || left_ms <= SIGNAL_CHECK_MS)
            return PyBool_FromLong(succeeded);
        left_ms -= SIGNAL_CHECK_MS;
    } while (PyErr_CheckSignals() == 0);
    return NULL;
}

static PyObject *next_finished(PyObject *module, PyObject *capsule)
{
    (void)module;
    compiled_client *client;
    if (!native_to_client(capsule, &client))
        return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    compiled_job *job = compiled_next_finished(client, COMPILED_FOREVER);
    PyEval_RestoreThread(thread);
    return PyLong_FromVoidPtr(job);
}

static PyObject *job_address(PyObject *module, PyObject *capsule)
{
    (void)module;
    compiled_job *job;
    return native_to_job(capsule, &job) ? PyLong_FromVoidPtr(job) : NULL;
}

static PyObject *job_output(PyObject *module, PyObject *capsule)
{
    (void)module;
    compiled_job *job;
    if (!native_to_job(capsule, &job))
        return NULL;
    size_t size;
    const char *output = compiled_job_output(job, &size);
    return PyBytes_FromStringAndSize(output, (Py_ssize_t)size);
}

static PyObject *job_detail(PyObject *module, PyObject *capsule)
{
    (void)module;
    compiled_job *job;
    if (!native_to_job(capsule, &job))
        return NULL;
    const Pb__Product *product = client_product(job);
    ProtobufCBinaryData detail = product ? product->detail : (ProtobufCBinaryData){ 0 };
    return PyBytes_FromStringAndSize((const char *)detail.data, (Py_ssize_t)detail.len);
}

static PyObject *job_diagnostics(PyObject *module, PyObject *capsule)
{
    (void)module;
    compiled_job *job;
    if (!native_to_job(capsule, &job))
        return NULL;
    const char *text = compiled_job_diagnostics(job);
    return PyBytes_FromString(text ? text : "");
}

static PyObject *job_report(PyObject *module, PyObject *capsule)
{
    (void)module;
    compiled_job *job;
    if (!native_to_job(capsule, &job))
        return NULL;
    const Pb__Reply *reply = client_reply(job);
    return PyBytes_FromString(reply && reply->report ? reply->report : "");
}

PyMethodDef native_client_functions[] = {
    { "connect", connect_client, METH_VARARGS, NULL },
    { "wait", wait_for_job, METH_VARARGS, NULL },
    { "next_finished", next_finished, METH_O, NULL },
    { "address", job_address, METH_O, NULL },
    { "output", job_output, METH_O, NULL },
    { "detail", job_detail, METH_O, NULL },
    { "diagnostics", job_diagnostics, METH_O, NULL },
    { "report", job_report, METH_O, NULL },
    { 0 },
};
