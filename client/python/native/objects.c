/* Between the runtime's values and Python's objects, and host ops that are called in Python. */
#include "client/python/native/aten.h"

#include "shared/dtype.h"

/* A tensor object starts with its at::Tensor, and a handle is the address of one of those. */
static aten_tensor *tensor_of_object(PyObject *object)
{
    return (aten_tensor *)(object + 1);
}

static bool is_tensor(const struct aten *aten, PyObject *object)
{
    return PyObject_TypeCheck(object, (PyTypeObject *)aten->tensor_type);
}

bool tensor_describe(const struct aten *aten, PyObject *object, compiled_value *value)
{
    return is_tensor(aten, object) && aten_describe(aten, tensor_of_object(object), value);
}

static bool refuse_tensor(void)
{
    return PyErr_Format(PyExc_TypeError, "a tensor has no data on the CPU");
}

bool value_from_object(const struct aten *aten, PyObject *object, compiled_value *value)
{
    if (is_tensor(aten, object))
        return aten_describe(aten, tensor_of_object(object), value) || refuse_tensor();
    if (object == Py_None)
        *value = (compiled_value){ .kind = COMPILED_NONE };
    else if (PyBool_Check(object))
        *value = (compiled_value){ .kind = COMPILED_BOOLEAN, .integer = object == Py_True };
    else if (PyFloat_Check(object))
        *value = (compiled_value){ .kind = COMPILED_REAL, .real = PyFloat_AsDouble(object) };
    else if (PyUnicode_Check(object))
        *value = (compiled_value){ COMPILED_STRING, .text = PyUnicode_AsUTF8AndSize(object, NULL) };
    else
        *value = (compiled_value){ .kind = COMPILED_INTEGER, .integer = PyLong_AsLongLong(object) };
    return !PyErr_Occurred();
}

/* Takes over the tensor. */
static PyObject *wrap_in_python(const struct aten *aten, aten_tensor *tensor)
{
    AUTO_OBJECT PyObject *capsules = Py_BuildValue("[N]", PyCapsule_New(tensor, NULL, NULL));
    if (!capsules) {
        aten->delete_tensor(tensor);
        return NULL;
    }
    AUTO_OBJECT PyObject *objects = PyObject_CallFunctionObjArgs(aten->wrap, capsules, NULL);
    return objects ? PySequence_GetItem(objects, 0) : NULL;
}

static PyObject *tensor_to_object(const struct aten *aten, const compiled_value *value)
{
    aten_tensor *tensor = aten_view(aten, value);
    if (!tensor)
        return PyErr_Format(PyExc_RuntimeError, "PyTorch could not make a tensor");
    if (!aten->to_object)
        return wrap_in_python(aten, tensor);
    PyObject *object;
    aten_status failed = aten->to_object(tensor, NULL, &object);
    aten->delete_tensor(tensor);
    return failed ? PyErr_Format(PyExc_RuntimeError, "PyTorch could not make a tensor") : object;
}

static PyObject *list_to_object(const struct aten *aten, const compiled_value *value)
{
    PyObject *list = PyList_New((Py_ssize_t)value->count);
    for (size_t i = 0; list && i < value->count; i++) {
        PyObject *item = value_to_object(aten, &value->items[i]);
        if (!item || PyList_SetItem(list, (Py_ssize_t)i, item) < 0)
            Py_CLEAR(list);
    }
    return list;
}

PyObject *value_to_object(const struct aten *aten, const compiled_value *value)
{
    switch (value->kind) {
    case COMPILED_TENSOR:
        return tensor_to_object(aten, value);
    case COMPILED_INTEGER:
        return PyLong_FromLongLong(value->integer);
    case COMPILED_REAL:
        return PyFloat_FromDouble(value->real);
    case COMPILED_BOOLEAN:
        return PyBool_FromLong(value->integer);
    case COMPILED_STRING:
        return PyUnicode_FromString(value->text);
    case COMPILED_LIST:
        return list_to_object(aten, value);
    case COMPILED_DTYPE:
        return PyObject_GetAttrString(aten->torch, dtype_def(value->integer)->torch_name);
    case COMPILED_DEVICE:
        return PyObject_CallMethod(aten->torch, "device", "s", value->text);
    case COMPILED_LAYOUT:
    case COMPILED_MEMORY_FORMAT:
        return PyObject_GetAttrString(aten->torch, value->text);
    default:
        return Py_NewRef(Py_None);
    }
}

/* Fills in the results from `*next` on with the leaves of nested tuples and lists. */
static bool take_results(const struct aten *aten, PyObject *object, compiled_call *call,
                         size_t *next)
{
    if (PyTuple_Check(object) || PyList_Check(object)) {
        for (Py_ssize_t i = 0; i < PySequence_Size(object); i++) {
            AUTO_OBJECT PyObject *item = PySequence_GetItem(object, i);
            if (!take_results(aten, item, call, next))
                return false;
        }
        return true;
    }
    size_t index = (*next)++;
    if (index >= call->result_count || call->results[index].kind == COMPILED_NONE)
        return true;
    if (!is_tensor(aten, object))
        return value_from_object(aten, object, &call->results[index]);
    aten_tensor *tensor;
    return (!aten->new_handle(tensor_of_object(object), &tensor) &&
            aten_adopt(aten, tensor, &call->results[index])) ||
           refuse_tensor();
}

bool call_python(const struct aten *aten, PyObject *function, compiled_call *call)
{
    AUTO_OBJECT PyObject *positional = PyList_New(0);
    AUTO_OBJECT PyObject *keywords = PyDict_New();
    for (size_t i = 0; i < call->argument_count; i++) {
        const char *keyword = call->arguments[i].keyword;
        AUTO_OBJECT PyObject *argument = value_to_object(aten, &call->arguments[i]);
        if (!argument || (keyword ? PyDict_SetItemString(keywords, keyword, argument)
                                  : PyList_Append(positional, argument)) < 0)
            return false;
    }
    AUTO_OBJECT PyObject *arguments = PyList_AsTuple(positional);
    AUTO_OBJECT PyObject *result = PyObject_Call(function, arguments, keywords);
    size_t count = 0;
    if (!result || !take_results(aten, result, call, &count))
        return false;
    return count >= call->result_count ||
           PyErr_Format(PyExc_RuntimeError, "%s gave %zu results, but declares %zu",
                        call->step->name, count, call->result_count);
}
