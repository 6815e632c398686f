/* Models: saving a graph with PyTorch's tensors as its weights, and opening a file. */
#include "client/model/model.h"
#include "client/lib/client.h"
#include "client/python/native/aten.h"

/* The names and the elements stay those of the pairs. */
static bool borrow_weights(const struct aten *aten, PyObject *pairs, struct weight *weights)
{
    for (Py_ssize_t i = 0; i < Py_SIZE(pairs); i++) {
        PyObject *tensor;
        compiled_value value;
        if (!PyArg_Parse(PyTuple_GetItem(pairs, i), "(sO)", &weights[i].name, &tensor))
            return false;
        if (!tensor_describe(aten, tensor, &value))
            return PyErr_Format(PyExc_TypeError, "%s has no data on the CPU", weights[i].name);
        weights[i].tensor = value.tensor;
    }
    return true;
}

static PyObject *save_model(PyObject *module, PyObject *arguments)
{
    (void)module;
    compiled_client *client;
    struct aten *aten;
    PyObject *pairs;
    const char *path;
    Py_ssize_t size;
    int allows_callbacks;
    compiled_model model = { .syntax = PB__GRAPH_SPEC__SYNTAX__JSON_DOCUMENT };
    compiled_model_options options = { 0 };
    if (!PyArg_ParseTuple(arguments, "O&O&s#O!(szp)y", native_to_client, &client, native_to_aten,
                          &aten, &model.graph.data, &size, &PyTuple_Type, &pairs, &options.label,
                          &options.targets, &allows_callbacks, &path))
        return NULL;
    AUTO_FREE struct weight *weights = calloc(Py_SIZE(pairs) + 1, sizeof *weights);
    if (!weights)
        return PyErr_NoMemory();
    if (!borrow_weights(aten, pairs, weights))
        return NULL;
    model.graph.len = size;
    model.weights = weights;
    model.weight_count = Py_SIZE(pairs);
    options.allows_callbacks = allows_callbacks;

    compiled_error error;
    PyThreadState *thread = PyEval_SaveThread();
    bool saved = compiled_model_save(client, &model, &options, path, &error);
    PyEval_RestoreThread(thread);
    return saved ? Py_NewRef(Py_None) : native_raise(&error);
}

static PyObject *open_artifact(PyObject *module, PyObject *arguments)
{
    (void)module;
    const char *path;
    if (!PyArg_ParseTuple(arguments, "y", &path))
        return NULL;
    compiled_error error;
    PyThreadState *thread = PyEval_SaveThread();
    compiled_program *code = compiled_program_open(path, &error);
    PyEval_RestoreThread(thread);
    return code ? native_from_code(code) : native_raise(&error);
}

static PyObject *compile_pt2(PyObject *module, PyObject *arguments)
{
    (void)module;
    compiled_client *client;
    const char *path;
    compiled_model_options options = { .allows_callbacks = true };
    if (!PyArg_ParseTuple(arguments, "O&sy", native_to_client, &client, &options.label, &path))
        return NULL;
    compiled_error error;
    PyThreadState *thread = PyEval_SaveThread();
    compiled_model *model = model_of_pt2(path, true, own_error(&error));
    compiled_program *code = model ? compiled_model_compile(client, model, &options, &error) : NULL;
    compiled_model_free(model);
    PyEval_RestoreThread(thread);
    return code ? native_from_code(code) : native_raise(&error);
}

PyMethodDef native_model_functions[] = {
    { "save_model", save_model, METH_VARARGS, NULL },
    { "open_artifact", open_artifact, METH_VARARGS, NULL },
    { "compile_pt2", compile_pt2, METH_VARARGS, NULL },
    { 0 },
};
