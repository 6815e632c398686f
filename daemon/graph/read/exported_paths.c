/* Follows a path through the arguments of `forward`, whose shape treespec_dumps() has written. */
#include "daemon/graph/read/exported_reader.h"

#include <string.h>

static const json_t *children_of(const json_t *tree)
{
    return json_object_get(tree, "children_spec");
}

static bool is_leaf(const json_t *tree)
{
    return json_is_null(json_object_get(tree, "type"));
}

static size_t count_leaves(const json_t *tree)
{
    size_t count = is_leaf(tree);
    for (size_t i = 0; i < json_array_size(children_of(tree)); i++)
        count += count_leaves(json_array_get(children_of(tree), i));
    return count;
}

/* Goes down to a child, and adds the leaves before it to `*position`. */
static const json_t *descend(const json_t *tree, size_t child, size_t *position)
{
    const json_t *children = children_of(tree);
    for (size_t i = 0; i < child && i < json_array_size(children); i++)
        *position += count_leaves(json_array_get(children, i));
    return json_array_get(children, child);
}

/* SIZE_MAX if it is not there. */
static size_t index_of(const json_t *array, const json_t *value)
{
    for (size_t i = 0; i < json_array_size(array); i++) {
        if (json_equal(json_array_get(array, i), value))
            return i;
    }
    return SIZE_MAX;
}

/* A dict's context lists its keys. That of a dataclass starts with a list of its fields, and that
 * of a named tuple is its name. */
static size_t child_at(const struct exported_call *call, const json_t *tree, const json_t *key)
{
    const char *text = json_string_value(json_object_get(tree, "context"));
    json_auto_t *context = text ? json_loads(text, 0, NULL) : NULL;
    const json_t *keys = context;
    if (json_is_array(json_array_get(context, 0)))
        keys = json_array_get(context, 0);
    else if (!context && text && json_is_string(key))
        keys = json_object_get(json_object_get(call->named_tuples, text), "field_names");
    size_t index = index_of(keys, key);
    return index == SIZE_MAX && json_is_integer(key) ? (size_t)json_integer_value(key) : index;
}

/* The position among "forward_arg_names", and how many steps of the path that takes. They have
 * args_0 for an item of *args, and the bare key for one of **kwargs. */
static size_t find_argument(const json_t *names, const json_t *path, size_t *steps)
{
    const json_t *first = json_array_get(path, 0), *second = json_array_get(path, 1);
    size_t index = index_of(names, first);
    *steps = index == SIZE_MAX ? 2 : 1;
    if (index != SIZE_MAX || !json_is_string(first))
        return index;
    json_auto_t *item = json_sprintf("%s_%" JSON_INTEGER_FORMAT, json_string_value(first),
                                     json_integer_value(second));
    return index_of(names, json_is_integer(second) ? item : second);
}

static size_t find_position(const struct exported_call *call, const json_t *path)
{
    size_t step, position = 0;
    size_t index =
        find_argument(json_object_get(call->signature, "forward_arg_names"), path, &step);
    if (index == SIZE_MAX) {
        /* As strict export has them. */
        bool flat = g_strcmp0(json_string_value(json_array_get(path, 0)), "flat_args") == 0 &&
                    json_array_size(path) == 2 && json_is_integer(json_array_get(path, 1));
        return flat ? (size_t)json_integer_value(json_array_get(path, 1)) : SIZE_MAX;
    }

    const char *text = json_string_value(json_object_get(call->signature, "in_spec"));
    json_auto_t *spec = text ? json_loads(text, 0, NULL) : NULL;
    const json_t *tree = json_array_get(spec, 1);
    size_t positional = json_array_size(children_of(json_array_get(children_of(tree), 0)));
    tree = descend(tree, index >= positional, &position);
    tree = descend(tree, index >= positional ? index - positional : index, &position);
    for (; step < json_array_size(path); step++)
        tree = descend(tree, child_at(call, tree, json_array_get(path, step)), &position);
    return is_leaf(tree) ? position : SIZE_MAX;
}

const struct exported_leaf *exported_find_leaf(const struct exported_call *call, const json_t *path)
{
    size_t position = find_position(call, path);
    return position < call->count ? &call->leaves[position] : NULL;
}
