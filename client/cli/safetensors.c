#include "client/cli/safetensors.h"

#include <endian.h>
#include <fcntl.h>

#include "client/cli/cli.h"
#include "client/run/layout.h"
#include "shared/io.h"

/* The format's own limit. */
#define MAX_HEADER_SIZE UINT64_C(100000000)

struct stored_tensor {
    DLTensor tensor;
    struct layout layout;
    GBytes *elements;
    char *unusable; /* why it has no tensor, if so */
};

static void free_stored_tensor(void *tensor)
{
    struct stored_tensor *stored = tensor;
    g_bytes_unref(stored->elements);
    g_free(stored->unusable);
    g_free(stored);
}

GHashTable *safetensors_table_new(void)
{
    return g_hash_table_new_full(g_str_hash, g_str_equal, g_free, free_stored_tensor);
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

/* A tensor that the format allows but graphs cannot take is an error only once it is used. */
static bool parse_layout(json_t *entry, struct stored_tensor *stored, size_t *size,
                         struct error *err)
{
    struct layout *layout = &stored->layout;
    const char *dtype;
    json_t *shape;
    if (json_unpack(entry, "{s:s, s:o}", "dtype", &dtype, "shape", &shape) < 0 ||
        !json_is_array(shape))
        return error_set(err, ERR_INPUT, "it needs a dtype and a shape");
    if (!(layout->dtype = dtype_named(dtype)))
        stored->unusable = g_strdup_printf("its dtype %s is unknown", dtype);
    else if (json_array_size(shape) > PLAN_MAX_RANK)
        stored->unusable = g_strdup_printf("it has more than %d dimensions", PLAN_MAX_RANK);
    if (stored->unusable)
        return true;
    layout->rank = json_array_size(shape);
    for (int d = 0; d < layout->rank; d++) {
        json_t *extent = json_array_get(shape, d);
        layout->sizes[d] = json_is_integer(extent) ? json_integer_value(extent) : -1;
    }
    layout_make_contiguous(layout);
    return layout_span(layout, size) || error_set(err, ERR_INPUT, "its shape is impossible");
}

/* `*unclaimed` keeps tensors that overlap from adding up to more than the file holds. */
static bool parse_tensor(json_t *entry, GBytes *data, size_t *unclaimed,
                         struct stored_tensor *stored, struct error *err)
{
    size_t size = 0;
    json_int_t begin, end;
    if (!parse_layout(entry, stored, &size, err))
        return false;
    if (stored->unusable)
        return true;
    if (json_unpack(entry, "{s:[II!]}", "data_offsets", &begin, &end) < 0 || begin < 0 ||
        end < begin || (uint64_t)(end - begin) != size)
        return error_set(err, ERR_INPUT, "its data_offsets do not span the %zu bytes of its shape",
                         size);
    if ((uint64_t)end > g_bytes_get_size(data) || size > *unclaimed)
        return error_set(err, ERR_INPUT,
                         "its data lies beyond the end of the file, or on another's");
    *unclaimed -= size;
    stored->elements = g_bytes_new_from_bytes(data, begin, size);
    stored->tensor =
        layout_to_tensor(&stored->layout, (void *)g_bytes_get_data(stored->elements, NULL), 0);
    return true;
}

const char *safetensors_unusable(const DLTensor *tensor)
{
    return ((const struct stored_tensor *)tensor)->unusable;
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

bool safetensors_parse(GBytes *file, GHashTable *table, struct error *err)
{
    size_t size, header_size = 0;
    const char *bytes = g_bytes_get_data(file, &size);
    AUTO_JSON json_t *header = parse_header(bytes, size, &header_size, err);
    if (!header)
        return false;
    json_object_del(header, "__metadata__");
    size_t unclaimed = size - header_size;
    g_autoptr(GBytes) data = g_bytes_new_from_bytes(file, header_size, unclaimed);
    for (void *it = json_object_iter(header); it; it = json_object_iter_next(header, it)) {
        struct stored_tensor *stored = g_new0(struct stored_tensor, 1);
        if (!parse_tensor(json_object_iter_value(it), data, &unclaimed, stored, err)) {
            free_stored_tensor(stored);
            return error_prefix(err, "tensor %s", json_object_iter_key(it));
        }
        g_hash_table_replace(table, g_strdup(json_object_iter_key(it)), stored);
    }
    return true;
}

/* The mapping is private. What cannot be mapped, such as a pipe, is read. */
static GBytes *contents_of(const char *path, struct error *err)
{
    size_t size;
    if (!g_file_test(path, G_FILE_TEST_IS_REGULAR)) {
        char *bytes = io_read_file(path, SIZE_MAX / 2, &size, err);
        return bytes ? g_bytes_new_take(bytes, size) : NULL;
    }
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    g_autoptr(GMappedFile) mapping = fd < 0 ? NULL : g_mapped_file_new_from_fd(fd, true, NULL);
    if (!mapping)
        error_set_errno(err, "%s", path);
    return mapping ? g_mapped_file_get_bytes(mapping) : NULL;
}

bool safetensors_read(const char *path, GHashTable *table, struct error *err)
{
    g_autoptr(GBytes) file = contents_of(path, err);
    return file && (safetensors_parse(file, table, err) || error_prefix(err, "%s", path));
}

/* A file in the making. Its first part is kept for the header. */
struct draft {
    json_t *header;
    GArray *parts;     /* of struct iovec */
    GPtrArray *copies; /* of the tensors that were not contiguous */
    size_t data_size;
};

static bool add_elements(struct draft *draft, const DLTensor *tensor, const struct layout *given,
                         struct error *err)
{
    struct layout stored = *given;
    layout_make_contiguous(&stored);
    struct iovec part = { .iov_base = tensor_first_element(tensor) };
    if (!layout_span(&stored, &part.iov_len) || part.iov_len > SIZE_MAX / 2 - draft->data_size)
        return error_set(err, ERR_LIMIT, "it is too large to store");
    if (part.iov_len > 0 && !layout_same_strides(&stored, given)) {
        if (!(part.iov_base = malloc(part.iov_len)))
            return error_set_errno(err, "cannot make it contiguous");
        g_ptr_array_add(draft->copies, part.iov_base);
        layout_copy(part.iov_base, &stored, tensor_first_element(tensor), given);
    }
    g_array_append_val(draft->parts, part);
    draft->data_size += part.iov_len;
    return true;
}

static bool add_tensor(struct draft *draft, const struct named_tensor *named, struct error *err)
{
    const struct dtype_def *dtype = dtype_def(dtype_from_dlpack(named->tensor.dtype));
    if (!dtype || !dtype->safetensors)
        return error_set(err, ERR_INPUT, "safetensors cannot hold its type");
    struct layout layout;
    json_int_t begin = (json_int_t)draft->data_size;
    if (!layout_of_tensor(&layout, &named->tensor, dtype, named->tensor.ndim, err) ||
        !add_elements(draft, &named->tensor, &layout, err))
        return false;

    json_t *shape = json_array();
    for (int d = 0; d < layout.rank; d++)
        json_array_append_new(shape, json_integer(layout.sizes[d]));
    json_object_set_new(draft->header, named->name,
                        json_pack("{s:s, s:o, s:[II]}", "dtype", dtype->safetensors, "shape", shape,
                                  "data_offsets", begin, (json_int_t)draft->data_size));
    return true;
}

/* Padded with spaces, so that the data is aligned. */
static GString *encode_header(const json_t *header)
{
    AUTO_FREE char *text = json_dumps(header, JSON_COMPACT);
    GString *encoded = g_string_new(text);
    while (encoded->len % sizeof(uint64_t) != 0)
        g_string_append_c(encoded, ' ');
    uint64_t length = htole64(encoded->len);
    return g_string_prepend_len(encoded, (const char *)&length, sizeof length);
}

bool safetensors_write(const char *path, const struct named_tensor *tensors, size_t count,
                       struct error *err)
{
    AUTO_JSON json_t *header = json_object();
    g_autoptr(GArray) parts = g_array_set_size(g_array_new(false, true, sizeof(struct iovec)), 1);
    g_autoptr(GPtrArray) copies = g_ptr_array_new_with_free_func(free);
    struct draft draft = { .header = header, .parts = parts, .copies = copies };

    /* The widest types come first, which aligns them all without the gaps that the format forbids.
     */
    for (unsigned bits = 128; bits > 0; bits /= 2) {
        for (size_t i = 0; i < count; i++) {
            if (tensors[i].tensor.dtype.bits == bits && !add_tensor(&draft, &tensors[i], err))
                return error_prefix(err, "%s: tensor %s", path, tensors[i].name);
        }
    }
    g_autoptr(GString) start = encode_header(header);
    struct iovec *all = &g_array_index(parts, struct iovec, 0);
    all[0] = (struct iovec){ start->str, start->len };
    return io_replace_file_from_parts(path, all, parts->len, 0666, err);
}
