/* Submitting jobs. These keep the interpreter's lock: they never block, and they read the
 * environment, which another Python thread could change. */
#include "client/python/native/fields.h"
#include "proto/graph.pb-c.h"
#include "proto/kernel.pb-c.h"
#include "proto/protocol.h"
#include "proto/python.pb-c.h"

/* An allocated array, ended by null, that borrows from a tuple of bytes. */
static const char **borrow_strings(PyObject *tuple)
{
    Py_ssize_t count = PyTuple_Size(tuple);
    AUTO_FREE const char **strings = calloc(count + 1, sizeof *strings);
    if (!strings)
        return (const char **)PyErr_NoMemory();
    for (Py_ssize_t i = 0; i < count; i++) {
        if (!PyArg_Parse(PyTuple_GetItem(tuple, i), "y", &strings[i]))
            return NULL;
    }
    return TAKE(strings);
}

static PyObject *send_request(PyObject *capsule, const Pb__Request *request)
{
    compiled_client *client;
    if (!native_to_client(capsule, &client))
        return NULL;
    compiled_error error;
    return native_from_job(client_send(client, request, own_error(&error)), &error);
}

static PyObject *submit(compiled_client *client, const char *kind, const char *label,
                        const void *spec, bool uncached)
{
    compiled_error error;
    compiled_job *job = (uncached ? client_submit_uncached
                                  : client_submit)(client, kind, label, spec, own_error(&error));
    return native_from_job(job, &error);
}

static PyObject *submit_ping(PyObject *module, PyObject *client)
{
    (void)module;
    Pb__Job job = PB__JOB__INIT;
    job.kind = JOB_KIND_PING;
    Pb__Request request = PB__REQUEST__INIT;
    request.job = &job;
    return send_request(client, &request);
}

static PyObject *submit_status(PyObject *module, PyObject *client)
{
    (void)module;
    Pb__Request request = PB__REQUEST__INIT;
    MESSAGE_SET(&request, command, PB__COMMAND__STATUS);
    return send_request(client, &request);
}

static PyObject *submit_cxx(PyObject *module, PyObject *arguments)
{
    (void)module;
    compiled_client *client;
    const char *label;
    Pb__KernelSpec spec = PB__KERNEL_SPEC__INIT;
    Py_ssize_t size;
    PyObject *flag_tuple;
    char *entry;
    int uncached;
    if (!PyArg_ParseTuple(arguments, "O&sss#yO!zp", native_to_client, &client, &label, &spec.path,
                          &spec.source.data, &size, &spec.compiler, &PyTuple_Type, &flag_tuple,
                          &entry, &uncached))
        return NULL;
    AUTO_FREE const char **flags = borrow_strings(flag_tuple);
    if (!flags)
        return NULL;
    spec.language = PB__KERNEL_SPEC__LANGUAGE__CXX;
    spec.has_source = true;
    spec.source.len = (size_t)size;
    spec.flags = (char **)flags;
    spec.n_flags = client_count_strings(flags);
    spec.entries = &entry;
    spec.n_entries = entry != NULL;
    return submit(client, "kernel", label, &spec, uncached);
}

static PyObject *submit_python(PyObject *module, PyObject *arguments)
{
    (void)module;
    compiled_client *client;
    const char *label;
    Pb__PythonSpec spec = PB__PYTHON_SPEC__INIT;
    Py_ssize_t server_size, call_size, value_size;
    if (!PyArg_ParseTuple(arguments, "O&sz#y#zy#", native_to_client, &client, &label, &spec.server,
                          &server_size, &spec.call.data, &call_size, &spec.key, &spec.value.data,
                          &value_size))
        return NULL;
    spec.call.len = (size_t)call_size;
    spec.value.len = (size_t)value_size;
    spec.has_call = spec.has_value = true;
    return submit(client, spec.key ? "triton" : "python", label, &spec, false);
}

static PyObject *submit_graph(PyObject *module, PyObject *arguments)
{
    (void)module;
    compiled_client *client;
    const char *label;
    Pb__GraphSpec spec = PB__GRAPH_SPEC__INIT;
    PyObject *fields;
    int uncached;
    if (!PyArg_ParseTuple(arguments, "O&sO!p", native_to_client, &client, &label, &PyDict_Type,
                          &fields, &uncached))
        return NULL;
    AUTO_OBJECT PyObject *borrowed = fields_set(&spec.base, fields);
    return borrowed ? submit(client, JOB_KIND_GRAPH, label, &spec, uncached) : NULL;
}

static PyObject *print_graph(PyObject *module, PyObject *arguments)
{
    (void)module;
    compiled_client *client;
    const char *label;
    Pb__GraphSpec spec = PB__GRAPH_SPEC__INIT;
    PyObject *fields;
    if (!PyArg_ParseTuple(arguments, "O&sO!", native_to_client, &client, &label, &PyDict_Type,
                          &fields))
        return NULL;
    AUTO_OBJECT PyObject *borrowed = fields_set(&spec.base, fields);
    return borrowed ? submit(client, JOB_KIND_GRAPH_PRINT, label, &spec, false) : NULL;
}

PyMethodDef native_submit_functions[] = {
    { "submit_ping", submit_ping, METH_O, NULL },
    { "submit_status", submit_status, METH_O, NULL },
    { "submit_graph", submit_graph, METH_VARARGS, NULL },
    { "print_graph", print_graph, METH_VARARGS, NULL },
    { "submit_cxx", submit_cxx, METH_VARARGS, NULL },
    { "submit_python", submit_python, METH_VARARGS, NULL },
    { 0 },
};
