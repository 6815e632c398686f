/* The checks that each call of an exported program makes. They only recognise a call that is like
 * the last one; Python looks into any other. What they expect is in plain tuples, which the garbage
 * collector can see into. */
#include "client/python/native/native.h"

/* The items of a binding. */
enum {
    ARGS, /* patterns: tuples, lists and dicts of constants, with `PLAIN` for a tensor */
    KWARGS,
    PLAIN,    /* a tuple of the two types that a tensor may have */
    IS_LAZY,  /* a function of a tensor */
    SETTINGS, /* a function and its result, in turn */
    PLACES,   /* a container, a key and what is there, in turn; with the key None, its length */
    HELD,     /* the values that follow the arguments' tensors */
};

struct matcher {
    PyObject *plain, *is_lazy;
    PyObject *values;
};

static bool match(const struct matcher *matcher, PyObject *pattern, PyObject *value);

static bool match_tensor(const struct matcher *matcher, PyObject *value)
{
    PyObject *type = (PyObject *)Py_TYPE(value);
    if (type != PyTuple_GetItem(matcher->plain, 0) && type != PyTuple_GetItem(matcher->plain, 1))
        return false;
    AUTO_OBJECT PyObject *is_lazy = PyObject_CallFunctionObjArgs(matcher->is_lazy, value, NULL);
    return is_lazy == Py_False && PyList_Append(matcher->values, value) == 0;
}

static bool match_items(const struct matcher *matcher, PyObject *pattern, PyObject *value,
                        PyObject *(*item)(PyObject *, Py_ssize_t))
{
    if (Py_SIZE(pattern) != Py_SIZE(value))
        return false;
    for (Py_ssize_t i = 0; i < Py_SIZE(pattern); i++) {
        PyObject *given = item(value, i);
        if (!given || !match(matcher, item(pattern, i), given))
            return false;
    }
    return true;
}

/* The order counts, since the recorded code may have gone through the items. */
static bool match_dict(const struct matcher *matcher, PyObject *pattern, PyObject *value)
{
    if (PyDict_Size(pattern) != PyDict_Size(value))
        return false;
    PyObject *key, *item, *given_key, *given;
    for (Py_ssize_t i = 0, k = 0; PyDict_Next(pattern, &i, &key, &item);) {
        if (!PyDict_Next(value, &k, &given_key, &given) || !match(matcher, key, given_key) ||
            !match(matcher, item, given))
            return false;
    }
    return true;
}

static bool match(const struct matcher *matcher, PyObject *pattern, PyObject *value)
{
    if (pattern == matcher->plain)
        return match_tensor(matcher, value);
    if (Py_TYPE(pattern) != Py_TYPE(value))
        return false;
    if (PyTuple_CheckExact(pattern))
        return match_items(matcher, pattern, value, PyTuple_GetItem);
    if (PyList_CheckExact(pattern))
        return match_items(matcher, pattern, value, PyList_GetItem);
    if (PyDict_CheckExact(pattern))
        return match_dict(matcher, pattern, value);
    if (pattern == value)
        return true;
    /* Zeros of either sign are equal. */
    bool has_equality = PyLong_CheckExact(value) || PyUnicode_CheckExact(value) ||
                        (PyFloat_CheckExact(value) && PyFloat_AsDouble(value) != 0);
    return has_equality && PyObject_RichCompareBool(pattern, value, Py_EQ) == 1;
}

static bool settings_hold(PyObject *settings)
{
    for (Py_ssize_t i = 0; i < Py_SIZE(settings); i += 2) {
        AUTO_OBJECT PyObject *now = PyObject_CallNoArgs(PyTuple_GetItem(settings, i));
        if (now != PyTuple_GetItem(settings, i + 1))
            return false;
    }
    return true;
}

static bool place_holds(PyObject *container, PyObject *key, PyObject *expected)
{
    if (key == Py_None)
        return PyObject_Size(container) == PyLong_AsSsize_t(expected);
    if (PyDict_CheckExact(container) || PyDict_Check(container))
        return PyDict_GetItemWithError(container, key) == expected;
    AUTO_OBJECT PyObject *now =
        PyLong_Check(key) ? PyObject_GetItem(container, key) : PyObject_GetAttr(container, key);
    return now == expected;
}

static bool places_hold(PyObject *places)
{
    for (Py_ssize_t i = 0; i < Py_SIZE(places); i += 3) {
        if (!place_holds(PyTuple_GetItem(places, i), PyTuple_GetItem(places, i + 1),
                         PyTuple_GetItem(places, i + 2)))
            return false;
    }
    return true;
}

static PyObject *bind_call(PyObject *module, PyObject *const *arguments, Py_ssize_t count)
{
    (void)module;
    if (count != 3 || !PyTuple_CheckExact(arguments[0]) || Py_SIZE(arguments[0]) != HELD + 1)
        return PyErr_Format(PyExc_TypeError, "bind takes a binding, a tuple and a dict");
    PyObject *binding = arguments[0], *held = PyTuple_GetItem(binding, HELD);
    AUTO_OBJECT PyObject *values = PyList_New(0);
    if (!values)
        return NULL;
    const struct matcher matcher = { PyTuple_GetItem(binding, PLAIN),
                                     PyTuple_GetItem(binding, IS_LAZY), values };
    if (settings_hold(PyTuple_GetItem(binding, SETTINGS)) &&
        match(&matcher, PyTuple_GetItem(binding, ARGS), arguments[1]) &&
        match(&matcher, PyTuple_GetItem(binding, KWARGS), arguments[2]) &&
        places_hold(PyTuple_GetItem(binding, PLACES)) &&
        (Py_SIZE(held) == 0 ||
         PyList_SetSlice(values, Py_SIZE(values), Py_SIZE(values), held) == 0))
        return TAKE(values);
    PyErr_Clear(); /* a key that has gone, for one */
    Py_RETURN_NONE;
}

PyMethodDef native_bind_functions[] = {
    { "bind", (PyCFunction)(void (*)(void))bind_call, METH_FASTCALL, NULL },
    { 0 },
};
