#include "client/cli/safetensors.h"

#include <endian.h>

#include "client/cli/cli.h"
#include "client/run/layout.h"
#include "shared/io.h"

/* The format's own limit. */
#define MAX_HEADER_SIZE UINT64_C(100000000)

struct stored_tensor {
    DLTensor tensor;
    struct layout layout;
    max_align_t data[];
};

GHashTable *safetensors_table_new(void)
{
    return g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
}

static const struct dtype_def *dtype_named(const char *name)
{
    for (unsigned i = 0; i < DTYPE_LIMIT; i++) {
        const struct dtype_def *dtype = dtype_def(i);
        if (dtype && g_strcmp0(dtype->safetensors, name) == 0)
            return dtype;
    }
    return NULL;
}

static bool parse_layout(json_t *entry, struct layout *layout, size_t *size, struct error *err)
{
    const char *dtype;
    json_t *shape;
    if (json_unpack(entry, "{s:s, s:o}", "dtype", &dtype, "shape", &shape) < 0 ||
        !json_is_array(shape))
        return error_set(err, ERR_INPUT, "it needs a dtype and a shape");
    if (!(layout->dtype = dtype_named(dtype)))
        return error_set(err, ERR_INPUT, "its dtype %s is unknown", dtype);
    if (json_array_size(shape) > PLAN_MAX_RANK)
        return error_set(err, ERR_LIMIT, "it has more than %d dimensions", PLAN_MAX_RANK);
    layout->rank = json_array_size(shape);
    for (int d = 0; d < layout->rank; d++) {
        json_t *extent = json_array_get(shape, d);
        layout->sizes[d] = json_is_integer(extent) ? json_integer_value(extent) : -1;
    }
    layout_make_contiguous(layout);
    return layout_span(layout, size) || error_set(err, ERR_INPUT, "its shape is impossible");
}

/* `*unclaimed` keeps tensors that overlap from taking more memory than the file has bytes. */
static struct stored_tensor *parse_tensor(json_t *entry, const char *data, size_t data_size,
                                          size_t *unclaimed, struct error *err)
{
    struct layout layout = { 0 };
    size_t size = 0;
    json_int_t begin, end;
    if (!parse_layout(entry, &layout, &size, err))
        return NULL;
    if (json_unpack(entry, "{s:[II!]}", "data_offsets", &begin, &end) < 0 || begin < 0 ||
        end < begin || (uint64_t)(end - begin) != size) {
        error_set(err, ERR_INPUT, "its data_offsets do not span the %zu bytes of its shape", size);
        return NULL;
    }
    if ((uint64_t)end > data_size || size > *unclaimed) {
        error_set(err, ERR_INPUT, "its data lies beyond the end of the file, or on another's");
        return NULL;
    }
    *unclaimed -= size;
    struct stored_tensor *stored = g_malloc(sizeof *stored + size);
    stored->layout = layout;
    stored->tensor = layout_to_tensor(&stored->layout, memcpy(stored->data, data + begin, size), 0);
    return stored;
}

static json_t *parse_header(const char *bytes, size_t size, size_t *header_size, struct error *err)
{
    uint64_t length = UINT64_MAX;
    if (size >= sizeof length)
        memcpy(&length, bytes, sizeof length);
    length = le64toh(length);
    if (length > MAX_HEADER_SIZE || length > size - sizeof length) {
        error_set(err, ERR_INPUT, "this is not a safetensors file, or it is cut short");
        return NULL;
    }
    json_error_t problem;
    json_t *header = json_loadb(bytes + sizeof length, length, JSON_REJECT_DUPLICATES, &problem);
    if (!json_is_object(header)) {
        error_set(err, ERR_INPUT, "its header is malformed: %s",
                  header ? "it is not an object" : problem.text);
        json_decref(header);
        return NULL;
    }
    *header_size = sizeof length + length;
    return header;
}

bool safetensors_parse(const void *bytes, size_t size, GHashTable *table, struct error *err)
{
    size_t header_size = 0;
    AUTO_JSON json_t *header = parse_header(bytes, size, &header_size, err);
    if (!header)
        return false;
    json_object_del(header, "__metadata__");
    size_t unclaimed = size - header_size;
    for (void *it = json_object_iter(header); it; it = json_object_iter_next(header, it)) {
        struct stored_tensor *stored =
            parse_tensor(json_object_iter_value(it), (const char *)bytes + header_size,
                         size - header_size, &unclaimed, err);
        if (!stored)
            return error_prefix(err, "tensor %s", json_object_iter_key(it));
        g_hash_table_replace(table, g_strdup(json_object_iter_key(it)), stored);
    }
    return true;
}

bool safetensors_read(const char *path, GHashTable *table, struct error *err)
{
    size_t size;
    AUTO_FREE char *bytes = io_read_file(path, SIZE_MAX / 2, &size, err);
    return bytes && (safetensors_parse(bytes, size, table, err) || error_prefix(err, "%s", path));
}

struct placed_tensor {
    struct layout given, stored;
    size_t offset;
};

static bool place_tensor(const struct named_tensor *named, struct placed_tensor *placed,
                         size_t *end, json_t *header, struct error *err)
{
    const struct dtype_def *dtype = dtype_def(dtype_from_dlpack(named->tensor.dtype));
    if (!dtype || !dtype->safetensors)
        return error_set(err, ERR_INPUT, "safetensors cannot hold its type");
    if (!layout_of_tensor(&placed->given, &named->tensor, dtype, named->tensor.ndim, err))
        return false;
    placed->stored = placed->given;
    layout_make_contiguous(&placed->stored);
    placed->offset = *end;
    size_t size;
    if (!layout_span(&placed->stored, &size) || __builtin_add_overflow(*end, size, end) ||
        *end > SIZE_MAX / 2)
        return error_set(err, ERR_LIMIT, "it is too large to store");

    json_t *shape = json_array();
    for (int d = 0; d < placed->stored.rank; d++)
        json_array_append_new(shape, json_integer(placed->stored.sizes[d]));
    json_object_set_new(header, named->name,
                        json_pack("{s:s, s:o, s:[II]}", "dtype", dtype->safetensors, "shape", shape,
                                  "data_offsets", (json_int_t)placed->offset, (json_int_t)*end));
    return true;
}

/* The widest types come first, which aligns them all without the gaps that the format forbids. */
static bool place_tensors(const struct named_tensor *tensors, struct placed_tensor *placed,
                          size_t count, size_t *end, json_t *header, struct error *err)
{
    for (unsigned bits = 128; bits > 0; bits /= 2) {
        for (size_t i = 0; i < count; i++) {
            if (tensors[i].tensor.dtype.bits == bits &&
                !place_tensor(&tensors[i], &placed[i], end, header, err))
                return error_prefix(err, "tensor %s", tensors[i].name);
        }
    }
    return true;
}

bool safetensors_write(const char *path, const struct named_tensor *tensors, size_t count,
                       struct error *err)
{
    AUTO_JSON json_t *header = json_object();
    g_autofree struct placed_tensor *placed = g_new0(struct placed_tensor, count);
    size_t data_size = 0;
    if (!place_tensors(tensors, placed, count, &data_size, header, err))
        return error_prefix(err, "%s", path);

    AUTO_FREE char *text = json_dumps(header, JSON_COMPACT);
    size_t text_size = strlen(text), padded = (text_size + 7) / 8 * 8;
    uint64_t length = htole64(padded);
    size_t size = sizeof length + padded + data_size;
    AUTO_FREE char *bytes = malloc(size);
    if (!bytes)
        return error_set_errno(err, "%s", path);
    memcpy(bytes, &length, sizeof length);
    memset(mempcpy(bytes + sizeof length, text, text_size), ' ', padded - text_size);
    for (size_t i = 0; i < count; i++)
        layout_copy(bytes + sizeof length + padded + placed[i].offset, &placed[i].stored,
                    tensor_first_element(&tensors[i].tensor), &placed[i].given);
    return io_replace_file(path, bytes, size, 0666, err);
}
