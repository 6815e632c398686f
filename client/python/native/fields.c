#include "client/python/native/fields.h"

/* Room for an element of any repeated field. */
union element {
    ProtobufCBinaryData bytes;
    uint64_t integer;
};

static bool set_enum(const ProtobufCFieldDescriptor *field, PyObject *object, int *place)
{
    const char *name;
    if (!PyArg_Parse(object, "s", &name))
        return false;
    const ProtobufCEnumValue *value =
        protobuf_c_enum_descriptor_get_value_by_name(field->descriptor, name);
    if (!value)
        return PyErr_Format(PyExc_ValueError, "%s cannot be %s", field->name, name);
    *place = value->value;
    return true;
}

/* Returns the size of what it wrote, or 0 if it has raised. */
static size_t set_element(const ProtobufCFieldDescriptor *field, PyObject *object, void *place)
{
    ProtobufCBinaryData *bytes = place;
    switch (field->type) {
    case PROTOBUF_C_TYPE_BOOL:
        return PyArg_Parse(object, "p", place) ? sizeof(protobuf_c_boolean) : 0;
    case PROTOBUF_C_TYPE_INT32:
    case PROTOBUF_C_TYPE_UINT32:
        return PyArg_Parse(object, "i", place) ? sizeof(int32_t) : 0;
    case PROTOBUF_C_TYPE_INT64:
    case PROTOBUF_C_TYPE_UINT64:
        return PyArg_Parse(object, "L", place) ? sizeof(int64_t) : 0;
    case PROTOBUF_C_TYPE_ENUM:
        return set_enum(field, object, place) ? sizeof(int) : 0;
    case PROTOBUF_C_TYPE_STRING:
        return PyArg_Parse(object, "s", place) ? sizeof(char *) : 0;
    case PROTOBUF_C_TYPE_BYTES:
        return PyArg_Parse(object, "s#", &bytes->data, &bytes->len) ? sizeof *bytes : 0;
    default:
        PyErr_Format(PyExc_TypeError, "%s cannot be set from Python", field->name);
        return 0;
    }
}

static bool set_repeated(char *message, const ProtobufCFieldDescriptor *field, PyObject *sequence,
                         PyObject *kept)
{
    AUTO_OBJECT PyObject *items = PySequence_Tuple(sequence);
    if (!items)
        return false;
    Py_ssize_t count = PyTuple_Size(items);
    AUTO_OBJECT PyObject *array =
        PyByteArray_FromStringAndSize(NULL, count * (Py_ssize_t)sizeof(union element));
    if (!array || PyList_Append(kept, items) < 0 || PyList_Append(kept, array) < 0)
        return false;
    char *next = PyByteArray_AsString(array);
    *(void **)(message + field->offset) = next;
    *(size_t *)(message + field->quantifier_offset) = (size_t)count;
    for (Py_ssize_t i = 0; i < count; i++) {
        size_t size = set_element(field, PyTuple_GetItem(items, i), next);
        if (size == 0)
            return false;
        next += size;
    }
    return true;
}

static bool set_field(ProtobufCMessage *message, PyObject *key, PyObject *object, PyObject *kept)
{
    const char *name;
    if (!PyArg_Parse(key, "s", &name))
        return false;
    const ProtobufCFieldDescriptor *field =
        protobuf_c_message_descriptor_get_field_by_name(message->descriptor, name);
    if (!field)
        return PyErr_Format(PyExc_TypeError, "%s has no field %s", message->descriptor->short_name,
                            name);
    char *start = (char *)message;
    if (field->label == PROTOBUF_C_LABEL_REPEATED)
        return set_repeated(start, field, object, kept);
    if (field->quantifier_offset)
        *(protobuf_c_boolean *)(start + field->quantifier_offset) = true;
    return set_element(field, object, start + field->offset) > 0;
}

PyObject *fields_set(ProtobufCMessage *message, PyObject *fields)
{
    AUTO_OBJECT PyObject *kept = Py_BuildValue("[O]", fields);
    PyObject *key, *object;
    for (Py_ssize_t next = 0; kept && PyDict_Next(fields, &next, &key, &object);) {
        if (!set_field(message, key, object, kept))
            return NULL;
    }
    return TAKE(kept);
}
