/* The arguments of an exported program's calls. */
#include "daemon/graph/read/exported_reader.h"

#include <math.h>
#include <string.h>

#include "daemon/graph/ir/target.h"
#include "proto/exported.h"
#include "shared/scope.h"

static void release_json(void *json)
{
    json_decref(json);
}

json_t *exported_load(struct exported_reader *reader, struct json_slice text)
{
    json_t *json = json_slice_load(text, reader->err);
    return json ? arena_own(reader->scratch, json, release_json) : NULL;
}

json_t *exported_choice(const json_t *json, const char **tag)
{
    void *only = json_object_size(json) == 1 ? json_object_iter((json_t *)json) : NULL;
    *tag = only ? json_object_iter_key(only) : "";
    return json_object_iter_value(only);
}

const char *exported_name(const json_t *argument)
{
    const char *tag;
    const json_t *value = exported_choice(argument, &tag);
    return json_string_value(json_object_get(value, strcmp(tag, "as_tensor") ? "as_name" : "name"));
}

void exported_bind(struct exported_frame *frame, const char *name, struct arg value)
{
    struct arena *scratch = frame->reader->scratch;
    value.keyword = NULL;
    g_hash_table_insert(frame->values, arena_strndup(scratch, name, strlen(name)),
                        arena_copy(scratch, &value, sizeof value));
}

bool exported_find(struct exported_frame *frame, const char *name, struct arg *value)
{
    const struct arg *known = name ? g_hash_table_lookup(frame->values, name) : NULL;
    *value = known ? *known : arg_none();
    return known || error_set(frame->reader->err, ERR_INPUT, "'%.200s' is not defined before this",
                              name ? name : "");
}

const char *exported_device(struct graph *graph, const json_t *device)
{
    const char *type = json_string_value(json_object_get(device, "type"));
    const json_t *index = json_object_get(device, "index");
    if (!type || !*type || type[strspn(type, G_CSET_a_2_z)])
        return NULL;
    if (json_is_integer(index) && strcmp(type, "cpu") != 0)
        type = arena_printf(graph->arena, "%s:%u", type, (unsigned)json_integer_value(index));
    return graph_intern(graph, type);
}

static bool malformed(struct exported_frame *frame, const json_t *json)
{
    AUTO_FREE char *text = json_dumps(json, JSON_ENCODE_ANY);
    return error_set(frame->reader->err, ERR_INPUT, "%.200s is not an argument that compiled knows",
                     text ? text : "nothing");
}

typedef bool arg_reader(struct exported_frame *frame, const json_t *json, struct arg *arg);

static bool read_none(struct exported_frame *frame, const json_t *json, struct arg *arg)
{
    (void)frame, (void)json;
    *arg = arg_none();
    return true;
}

static bool read_name(struct exported_frame *frame, const json_t *json, struct arg *arg)
{
    return exported_find(frame, json_string_value(json), arg);
}

static bool read_tensor(struct exported_frame *frame, const json_t *json, struct arg *arg)
{
    return read_name(frame, json_object_get(json, "name"), arg);
}

static bool read_bool(struct exported_frame *frame, const json_t *json, struct arg *arg)
{
    *arg = arg_bool(json_is_true(json));
    return json_is_boolean(json) || malformed(frame, json);
}

static bool read_int(struct exported_frame *frame, const json_t *json, struct arg *arg)
{
    *arg = arg_int(json_integer_value(json));
    return json_is_integer(json) || malformed(frame, json);
}

static bool read_float(struct exported_frame *frame, const json_t *json, struct arg *arg)
{
    const char *word = json_string_value(json);
    if (json_is_number(json))
        *arg = arg_float(json_number_value(json));
    else if (g_strcmp0(word, "NaN") == 0)
        *arg = arg_float(NAN);
    else if (word && strcmp(word + (*word == '-'), "Infinity") == 0)
        *arg = arg_float(*word == '-' ? -INFINITY : INFINITY);
    else
        return malformed(frame, json);
    return true;
}

static bool read_complex(struct exported_frame *frame, const json_t *json, struct arg *arg)
{
    struct arg parts[2];
    if (!read_float(frame, json_object_get(json, "real"), &parts[0]) ||
        !read_float(frame, json_object_get(json, "imag"), &parts[1]))
        return false;
    *arg = arg_list(frame->reader->graph, parts, COUNT_OF(parts));
    arg->kind = ARG_COMPLEX;
    return true;
}

static bool read_string(struct exported_frame *frame, const json_t *json, struct arg *arg)
{
    if (!json_is_string(json))
        return malformed(frame, json);
    *arg = arg_text(ARG_STRING, graph_intern(frame->reader->graph, json_string_value(json)));
    return true;
}

/* As a string, which a host can be given. */
static bool read_operator(struct exported_frame *frame, const json_t *json, struct arg *arg)
{
    if (!read_string(frame, json, arg))
        return false;
    arg->text = target_read(frame->reader->graph, arg->text, frame->reader->err);
    return arg->text != NULL;
}

static bool read_dtype(struct exported_frame *frame, const json_t *json, struct arg *arg)
{
    *arg = arg_dtype(DTYPE_F32);
    return exported_dtype(json, &arg->dtype, frame->reader->err);
}

static bool read_device(struct exported_frame *frame, const json_t *json, struct arg *arg)
{
    *arg = arg_text(ARG_DEVICE, exported_device(frame->reader->graph, json));
    return arg->text || malformed(frame, json);
}

/* The schema counts them from 1. */
static bool read_enum(struct exported_frame *frame, const json_t *json, const char *const *names,
                      size_t count, struct arg *arg)
{
    json_int_t number = json_integer_value(json);
    if (number < 1 || (size_t)number > count)
        return malformed(frame, json);
    *arg = arg_text(ARG_ENUM, names[number - 1]);
    return true;
}

static bool read_layout(struct exported_frame *frame, const json_t *json, struct arg *arg)
{
    static const char *const names[] = { "sparse_coo", "sparse_csr", "sparse_csc", "sparse_bsr",
                                         "sparse_bsc", "_mkldnn",    "strided" };
    return read_enum(frame, json, names, COUNT_OF(names), arg);
}

static bool read_memory_format(struct exported_frame *frame, const json_t *json, struct arg *arg)
{
    static const char *const names[] = { "contiguous_format", "channels_last", "channels_last_3d",
                                         "preserve_format" };
    return read_enum(frame, json, names, COUNT_OF(names), arg);
}

/* A union's member is one value, or lists of such values. */
static const struct {
    const char *tags[4];
    arg_reader *read;
} kinds[] = {
    { { "as_tensor", "as_tensors", "as_nested_tensors" }, read_tensor },
    { { "as_int", "as_ints", "as_int_lists" }, read_int },
    { { "as_float", "as_floats", "as_float_lists" }, read_float },
    { { "as_bool", "as_bools" }, read_bool },
    { { "as_none" }, read_none },
    { { "as_name" }, read_name },
    { { "as_sym_int", "as_sym_ints" }, exported_read_arg },
    { { "as_sym_float", "as_sym_floats" }, exported_read_arg },
    { { "as_sym_bool", "as_sym_bools" }, exported_read_arg },
    { { "as_optional_tensor", "as_optional_tensors" }, exported_read_arg },
    { { "as_scalar_type" }, read_dtype },
    { { "as_device" }, read_device },
    { { "as_layout" }, read_layout },
    { { "as_memory_format" }, read_memory_format },
    { { "as_string", "as_strings" }, read_string },
    { { "as_complex" }, read_complex },
    { { "as_operator" }, read_operator },
};

static bool read_each(struct exported_frame *frame, const json_t *json, arg_reader *read,
                      struct arg *arg)
{
    if (!json_is_array(json))
        return read(frame, json, arg);
    size_t count = json_array_size(json);
    struct arg *items = ARENA_NEW(frame->reader->graph->arena, struct arg, count);
    *arg = (struct arg){ .kind = ARG_LIST, .count = count, .items = items };
    for (size_t i = 0; i < count; i++) {
        if (!read_each(frame, json_array_get(json, i), read, &items[i]))
            return false;
    }
    return true;
}

bool exported_read_arg(struct exported_frame *frame, const json_t *argument, struct arg *arg)
{
    const char *tag;
    const json_t *value = exported_choice(argument, &tag);
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        if (g_strv_contains(kinds[i].tags, tag))
            return read_each(frame, value, kinds[i].read, arg);
    }
    return malformed(frame, argument);
}
