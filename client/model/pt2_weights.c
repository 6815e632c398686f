#include "client/model/pt2_weights.h"

#include <string.h>

#include "client/model/pt2_zip.h"
#include "client/run/layout.h"
#include "proto/exported.h"
#include "shared/memory.h"
#include "shared/scope.h"

static bool read_count(const json_t *number, int64_t *count)
{
    const json_t *integer = json_object_get(number, "as_int");
    *count = json_integer_value(integer);
    return json_is_integer(integer) && *count >= 0;
}

static bool read_layout(const json_t *meta, struct layout *layout, int64_t *offset,
                        struct error *err)
{
    const json_t *sizes = json_object_get(meta, "sizes");
    const json_t *strides = json_object_get(meta, "strides");
    enum dtype dtype;
    if (!exported_dtype(json_object_get(meta, "dtype"), &dtype, err))
        return false;
    *layout = (struct layout){ .dtype = dtype_def(dtype), .rank = (int)json_array_size(sizes) };
    if (json_integer_value(json_object_get(meta, "layout")) != EXPORTED_LAYOUT_STRIDED)
        return error_set(err, ERR_INPUT, "it is sparse, or has another layout without strides");
    if (json_array_size(sizes) > PLAN_MAX_RANK)
        return error_set(err, ERR_LIMIT, "it has more than %d dimensions", PLAN_MAX_RANK);

    bool valid = json_is_array(sizes) && json_array_size(strides) == json_array_size(sizes) &&
                 read_count(json_object_get(meta, "storage_offset"), offset);
    for (int d = 0; valid && d < layout->rank; d++)
        valid = read_count(json_array_get(sizes, d), &layout->sizes[d]) &&
                read_count(json_array_get(strides, d), &layout->strides[d]);
    return valid || error_set(err, ERR_INPUT, "its sizes, strides or offset are not counts");
}

static bool check_bounds(const struct layout *layout, int64_t offset, const struct zip_entry *entry,
                         struct error *err)
{
    size_t span;
    if (layout_is_empty(layout))
        return true;
    if (entry->size == 0)
        return error_set(err, ERR_INPUT,
                         "the file has no values for it; export the model with real weights, not "
                         "fake or meta tensors");
    if (!layout_span(layout, &span) || span > entry->size ||
        (uint64_t)offset > (entry->size - span) / layout->dtype->size)
        return error_set(err, ERR_INPUT, "it reaches past the end of %.300s", entry->name);
    return true;
}

static bool read_weight(struct zip *zip, const char *folder, const json_t *payload,
                        DLTensor *tensor, struct error *err)
{
    const json_t *meta = json_object_get(payload, "tensor_meta");
    if (!json_is_false(json_object_get(payload, "use_pickle")))
        return error_set(err, ERR_INPUT,
                         "it is %s, which is saved as a pickle that only Python reads",
                         json_is_object(meta) ? "a tensor subclass" : "a custom object");
    const char *file = json_string_value(json_object_get(payload, "path_name"));
    struct zip_entry *entry = file ? zip_find(zip, "%s%s", folder, file) : NULL;
    if (!entry)
        return error_set(err, ERR_INPUT, "the file lacks %.300s%.100s", folder, file ? file : "");

    struct layout layout;
    int64_t offset = 0;
    if (!read_layout(meta, &layout, &offset, err) || !check_bounds(&layout, offset, entry, err))
        return false;
    bool empty = layout_is_empty(&layout);
    char *data = zip_map(zip, entry, layout.dtype->size, err);
    int64_t *shape = data ? malloc((2 * layout.rank + 1) * sizeof *shape) : NULL;
    if (!data || !allocated(shape, err))
        return false;
    *tensor = layout_to_tensor(&layout, data + (empty ? 0 : offset * layout.dtype->size), 0);
    tensor->shape = memcpy(shape, layout.sizes, layout.rank * sizeof *shape);
    tensor->strides = memcpy(shape + layout.rank, layout.strides, layout.rank * sizeof *shape);
    return true;
}

bool pt2_add_weights(struct pt2 *pt2, const char *folder, json_t *config, struct error *err)
{
    size_t room = pt2->weight_count + json_object_size(config) + 1;
    struct weight *weights = reallocarray(pt2->weights, room, sizeof *weights);
    if (!allocated(weights, err))
        return false;
    pt2->weights = weights;

    const char *name;
    json_t *payload;
    json_object_foreach(config, name, payload)
    {
        struct weight *weight = &weights[pt2->weight_count++];
        *weight = (struct weight){ .name = strdup(name) };
        if (!allocated(weight->name, err))
            return false;
        if (!read_weight(pt2->zip, folder, payload, &weight->tensor, err))
            return error_prefix(err, "weight %.200s", name);
    }
    return true;
}

struct extent {
    uintptr_t begin, end;
    size_t element_size;
    const struct weight *weight;
};

static int compare_extents(const void *a, const void *b)
{
    const struct extent *left = a, *right = b;
    if (left->begin != right->begin)
        return left->begin < right->begin ? -1 : 1;
    return (left->weight > right->weight) - (left->weight < right->weight);
}

/* Of the weights that have elements, by address. */
static size_t list_extents(const struct pt2 *pt2, struct extent *extents)
{
    size_t count = 0;
    for (size_t i = 0; i < pt2->weight_count; i++) {
        const DLTensor *tensor = &pt2->weights[i].tensor;
        const struct dtype_def *dtype = dtype_def(dtype_from_dlpack(tensor->dtype));
        uintptr_t begin = (uintptr_t)tensor->data;
        struct layout layout;
        size_t span;
        if (layout_of_tensor(&layout, tensor, dtype, tensor->ndim, NULL) &&
            layout_span(&layout, &span) && span > 0)
            extents[count++] =
                (struct extent){ begin, begin + span, dtype->size, &pt2->weights[i] };
    }
    qsort(extents, count, sizeof *extents, compare_extents);
    return count;
}

static json_t *group_to_json(const struct extent *extents, size_t count)
{
    json_auto_t *group = json_array();
    for (const struct extent *extent = extents; extent < extents + count; extent++) {
        json_int_t offset = (json_int_t)((extent->begin - extents->begin) / extent->element_size);
        if (json_array_append_new(group, json_pack("[sI]", extent->weight->name, offset)) != 0)
            return NULL;
    }
    return json_incref(group);
}

json_t *pt2_shared_weights(const struct pt2 *pt2, struct error *err)
{
    AUTO_FREE struct extent *extents = calloc(pt2->weight_count + 1, sizeof *extents);
    json_auto_t *groups = json_array();
    bool done = extents && groups;
    size_t count = done ? list_extents(pt2, extents) : 0;
    for (size_t first = 0, next; done && first < count; first = next) {
        uintptr_t end = extents[first].end;
        for (next = first + 1; next < count && extents[next].begin < end; next++)
            end = extents[next].end > end ? extents[next].end : end;
        done = next - first == 1 ||
               json_array_append_new(groups, group_to_json(extents + first, next - first)) == 0;
    }
    return done || error_no_memory(err) ? json_incref(groups) : NULL;
}
