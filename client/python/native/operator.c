#include "client/python/native/operator.h"

/* The shim's encodings are those of the oldest PyTorch that is supported. */
#define SHIM_VERSION (UINT64_C(2) << 56 | UINT64_C(11) << 48)

/* The device's type above its index, which for the CPU is -1. */
#define CPU_DEVICE ((aten_word)ATEN_CPU << 32 | UINT32_MAX)

static const char *const memory_formats[] = {
    "contiguous_format",
    "preserve_format",
    "channels_last",
    "channels_last_3d",
};

static bool read_default(const struct aten *aten, PyObject *object, compiled_value *value)
{
    if (!PyList_Check(object))
        return value_from_object(aten, object, value);
    size_t count = PyList_Size(object);
    compiled_value *items = calloc(count + 1, sizeof *items);
    if (!items)
        return PyErr_NoMemory();
    *value = (compiled_value){ .kind = COMPILED_LIST, .items = items, .count = count };
    for (size_t i = 0; i < count; i++) {
        if (!value_from_object(aten, PyList_GetItem(object, (Py_ssize_t)i), &items[i]))
            return false;
    }
    return true;
}

bool host_op_read(struct host_op *op, const struct aten *aten, PyObject *description)
{
    PyObject *parameters;
    if (!PyArg_ParseTuple(description, "OzssO!p", &op->function, &op->name, &op->overload,
                          &op->results, &PyTuple_Type, &parameters, &op->checks_strides))
        return false;
    if (!(op->parameters = calloc(PyTuple_Size(parameters) + 1, sizeof *op->parameters)))
        return PyErr_NoMemory();
    op->parameter_count = PyTuple_Size(parameters);
    for (size_t i = 0; i < op->parameter_count; i++) {
        struct parameter *parameter = &op->parameters[i];
        PyObject *given = NULL;
        if (!PyArg_ParseTuple(PyTuple_GetItem(parameters, (Py_ssize_t)i), "ss|O", &parameter->name,
                              &parameter->type, &given) ||
            (given && !read_default(aten, given, &parameter->default_value)))
            return false;
        parameter->has_default = given != NULL;
    }
    return true;
}

void host_op_clear(struct host_op *op)
{
    for (size_t i = 0; i < op->parameter_count; i++)
        free((void *)op->parameters[i].default_value.items);
    free(op->parameters);
}

static const compiled_value *find_argument(const struct host_op *op, const compiled_call *call,
                                           size_t position)
{
    const struct parameter *parameter = &op->parameters[position];
    for (size_t i = 0; i < call->argument_count; i++) {
        const char *keyword = call->arguments[i].keyword;
        if (keyword ? strcmp(keyword, parameter->name) == 0 : i == position)
            return &call->arguments[i];
    }
    return parameter->has_default ? &parameter->default_value : NULL;
}

static size_t memory_format_of(const compiled_value *value)
{
    size_t format = 0;
    while (format < COUNT_OF(memory_formats) && strcmp(value->text, memory_formats[format]) != 0)
        format++;
    return format;
}

static bool fits(const char *type, const compiled_value *value)
{
    switch (*type) {
    case '?':
        return value->kind == COMPILED_NONE || fits(type + 1, value);
    case '[':
        for (size_t i = 0; i < value->count; i++) {
            if (!fits(type + 1, &value->items[i]))
                return false;
        }
        return value->kind == COMPILED_LIST;
    case 'T':
        return value->kind == COMPILED_TENSOR;
    case 'i':
        return value->kind == COMPILED_INTEGER;
    case 'f':
        return value->kind == COMPILED_REAL || value->kind == COMPILED_INTEGER;
    case 'b':
        return value->kind == COMPILED_BOOLEAN;
    case 's':
        return value->kind == COMPILED_STRING;
    case 'd':
        return value->kind == COMPILED_DTYPE || value->kind == COMPILED_INTEGER;
    case 'l':
        return value->kind == COMPILED_LAYOUT && strcmp(value->text, "strided") == 0;
    case 'm':
        return value->kind == COMPILED_MEMORY_FORMAT &&
               memory_format_of(value) < COUNT_OF(memory_formats);
    case 'D':
        return value->kind == COMPILED_DEVICE && strcmp(value->text, "cpu") == 0;
    default:
        return false;
    }
}

/* The value must fit the type. The dispatcher takes over whatever the word points to. Sets `failed`
 * if a tensor could not be made. */
static aten_word to_word(const struct aten *aten, const char *type, const compiled_value *value,
                         bool *failed)
{
    switch (*type) {
    case '?': {
        if (value->kind == COMPILED_NONE)
            return 0;
        aten_word *inner = aten->new_memory(sizeof *inner);
        *inner = to_word(aten, type + 1, value, failed);
        return (uintptr_t)inner;
    }
    case '[': {
        aten_list *list;
        aten->new_list(value->count, &list);
        for (size_t i = 0; i < value->count; i++)
            aten->list_push(list, to_word(aten, type + 1, &value->items[i], failed));
        return (uintptr_t)list;
    }
    case 'T': {
        aten_tensor *view = aten_view(aten, value);
        *failed |= !view;
        return (uintptr_t)view;
    }
    case 'f': {
        double real = value->kind == COMPILED_REAL ? value->real : (double)value->integer;
        aten_word word;
        memcpy(&word, &real, sizeof word);
        return word;
    }
    case 's': {
        void *string;
        aten->new_string(value->text, strlen(value->text), &string);
        return (uintptr_t)string;
    }
    case 'l':
        return ATEN_STRIDED;
    case 'm':
        return memory_format_of(value);
    case 'D':
        return CPU_DEVICE;
    default:
        return (aten_word)value->integer;
    }
}

/* Takes over the word, as the results from `*next` on. One that is unusable is left as None, which
 * the runtime then refuses by name. */
static void take_word(const struct aten *aten, char type, aten_word word, compiled_call *call,
                      size_t *next)
{
    if (type == '[') {
        aten_list *list = (aten_list *)(uintptr_t)word;
        size_t count = 0;
        aten->list_size(list, &count);
        for (size_t i = 0; i < count && !aten->list_item(list, i, &word); i++)
            take_word(aten, 'T', word, call, next);
        aten->delete_list(list);
        return;
    }
    compiled_value unused = { 0 };
    compiled_value *result = *next < call->result_count ? &call->results[*next] : &unused;
    ++*next;
    if (type == 'T') {
        aten_tensor *tensor = (aten_tensor *)(uintptr_t)word;
        bool defined = false;
        if (result->kind == COMPILED_NONE || aten->is_defined(tensor, &defined) || !defined) {
            aten->delete_tensor(tensor);
            result->kind = COMPILED_NONE;
        } else if (!aten_adopt(aten, tensor, result)) {
            compiled_value_release(result);
        }
    } else if (type == 'f') {
        memcpy(&result->real, &word, sizeof word);
    } else {
        result->integer = type == 'b' ? (uint8_t)word : (int64_t)word;
    }
}

/* The shim loses an exception's type. An op of ATen's own has no effect if it fails, so Python
 * can call it again to raise what eager would. */
static enum host_outcome explain_failure(const struct host_op *op, const struct aten *aten,
                                         struct error *err)
{
    if (strncmp(op->name, "aten::", strlen("aten::")) == 0)
        return HOST_NEEDS_PYTHON;
    error_set(err, ERR_INPUT, "%s",
              aten->last_error ? aten->last_error() : "it failed, and PyTorch has logged why");
    return HOST_FAILED;
}

enum host_outcome host_op_call(const struct host_op *op, const struct aten *aten,
                               compiled_call *call, struct error *err)
{
    if (!op->name)
        return HOST_NEEDS_PYTHON;
    const compiled_value *arguments[op->parameter_count + 1];
    memset(arguments, 0, sizeof arguments);
    for (size_t i = 0; i < op->parameter_count; i++) {
        arguments[i] = find_argument(op, call, i);
        if (!arguments[i] || !fits(op->parameters[i].type, arguments[i]))
            return HOST_NEEDS_PYTHON;
    }

    aten_word stack[op->parameter_count + strlen(op->results) + 1];
    bool failed = false;
    for (size_t i = 0; i < op->parameter_count; i++)
        stack[i] = to_word(aten, op->parameters[i].type, arguments[i], &failed);
    if (failed) {
        error_set(err, ERR_LIMIT, "PyTorch could not make a tensor");
        return HOST_FAILED;
    }
    if (aten->dispatch(op->name, op->overload, stack, SHIM_VERSION))
        return explain_failure(op, aten, err);
    size_t next = 0;
    for (size_t i = 0; op->results[i]; i++)
        take_word(aten, op->results[i], stack[i], call, &next);
    return HOST_DONE;
}
