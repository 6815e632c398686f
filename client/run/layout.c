#include "client/run/layout.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

DLDataType dtype_to_dlpack(const struct dtype_def *dtype)
{
    return (DLDataType){
        .code = dtype->dlpack_code,
        .bits = dtype->size * 8 >> (dtype->dlpack_lanes - 1),
        .lanes = dtype->dlpack_lanes,
    };
}

static bool dtype_matches(const struct dtype_def *dtype, DLDataType type)
{
    DLDataType own = dtype_to_dlpack(dtype);
    return own.code == type.code && own.bits == type.bits && own.lanes == type.lanes;
}

enum dtype dtype_from_dlpack(DLDataType type)
{
    for (unsigned i = 0; i < DTYPE_LIMIT; i++) {
        const struct dtype_def *dtype = dtype_def(i);
        if (dtype && dtype_matches(dtype, type))
            return i;
    }
    return DTYPE_LIMIT;
}

static bool check_type(const DLTensor *tensor, const struct dtype_def *dtype, int rank,
                       struct error *err)
{
    if (tensor->device.device_type != kDLCPU)
        return error_set(err, ERR_INPUT, "it is not on the CPU (DLPack device type %d)",
                         tensor->device.device_type);
    if (!dtype_matches(dtype, tensor->dtype)) {
        const struct dtype_def *given = dtype_def(dtype_from_dlpack(tensor->dtype));
        return error_set(err, ERR_INPUT, "its type is %s, but the graph has %s",
                         given ? given->name : "unknown", dtype->name);
    }
    if (tensor->ndim != rank)
        return error_set(err, ERR_INPUT, "its rank is %d, but the graph has rank %d", tensor->ndim,
                         rank);
    if (rank > 0 && !tensor->shape)
        return error_set(err, ERR_INPUT, "it has no shape");
    return true;
}

bool layout_of_tensor(struct layout *layout, const DLTensor *tensor, const struct dtype_def *dtype,
                      int rank, struct error *err)
{
    if (!check_type(tensor, dtype, rank, err))
        return false;
    layout->dtype = dtype;
    layout->rank = rank;
    for (int d = 0; d < rank; d++) {
        layout->sizes[d] = tensor->shape[d];
        layout->strides[d] = tensor->strides ? tensor->strides[d] : 0;
    }
    if (!tensor->strides)
        layout_make_contiguous(layout);

    size_t span;
    if (!layout_span(layout, &span))
        return error_set(err, ERR_INPUT, "its shape %s or strides %s are negative or too large",
                         dimensions_text(layout->sizes, rank).text,
                         dimensions_text(layout->strides, rank).text);
    return tensor->data || layout_is_empty(layout) || error_set(err, ERR_INPUT, "it has no data");
}

DLTensor layout_to_tensor(struct layout *layout, void *data, uint64_t byte_offset)
{
    return (DLTensor){
        .data = data,
        .device = { kDLCPU, 0 },
        .ndim = layout->rank,
        .dtype = dtype_to_dlpack(layout->dtype),
        .shape = layout->sizes,
        .strides = layout->strides,
        .byte_offset = byte_offset,
    };
}

void layout_make_contiguous(struct layout *layout)
{
    int64_t stride = 1;
    for (int d = layout->rank - 1; d >= 0; d--) {
        layout->strides[d] = stride;
        if (layout->sizes[d] > 1 && __builtin_mul_overflow(stride, layout->sizes[d], &stride))
            stride = INT64_MAX;
    }
}

bool layout_is_empty(const struct layout *layout)
{
    for (int d = 0; d < layout->rank; d++) {
        if (layout->sizes[d] == 0)
            return true;
    }
    return false;
}

bool layout_span(const struct layout *layout, size_t *bytes)
{
    bool empty = layout_is_empty(layout);
    int64_t span = !empty, count = 1;
    for (int d = 0; d < layout->rank; d++) {
        int64_t size = layout->sizes[d], reach;
        if (size < 0)
            return false;
        if (empty || size == 1)
            continue;
        if (layout->strides[d] < 0 || __builtin_mul_overflow(count, size, &count) ||
            __builtin_mul_overflow(size - 1, layout->strides[d], &reach) ||
            __builtin_add_overflow(span, reach, &span))
            return false;
    }
    if (__builtin_mul_overflow(span, layout->dtype->size, &span))
        return false;
    *bytes = span;
    return true;
}

uint64_t layout_bytes(const struct layout *layout)
{
    uint64_t bytes = layout->dtype->size;
    for (int d = 0; d < layout->rank; d++) {
        if (layout->strides[d] != 0 || layout->sizes[d] == 0)
            bytes *= layout->sizes[d];
    }
    return bytes;
}

bool layout_same_strides(const struct layout *a, const struct layout *b)
{
    for (int d = 0; d < a->rank; d++) {
        if (a->strides[d] != b->strides[d] && a->sizes[d] > 1)
            return layout_is_empty(a);
    }
    return true;
}

/* It is enough that each stride reaches past all the smaller ones. */
bool layout_can_hold(const struct layout *to, const struct layout *from)
{
    for (int d = 0; d < to->rank; d++) {
        int64_t stride = to->strides[d], reach = 0;
        if (to->sizes[d] < 2 || (stride == 0 && from->strides[d] == 0))
            continue;
        for (int e = 0; e < to->rank; e++) {
            if (e != d && to->strides[e] <= stride)
                reach += (to->sizes[e] - 1) * to->strides[e];
        }
        if (stride <= reach)
            return layout_is_empty(to);
    }
    return true;
}

static inline void copy_elements(char *to, int64_t to_step, const char *from, int64_t from_step,
                                 int64_t count, size_t size)
{
    for (int64_t i = 0; i < count; i++)
        memcpy(to + i * to_step * size, from + i * from_step * size, size);
}

/* A constant size turns each memcpy into a move. */
static void copy_row(char *to, int64_t to_step, const char *from, int64_t from_step, int64_t count,
                     size_t size)
{
    if (to_step == 1 && from_step == 1)
        memcpy(to, from, count * size);
    else if (size == 2)
        copy_elements(to, to_step, from, from_step, count, 2);
    else if (size == 4)
        copy_elements(to, to_step, from, from_step, count, 4);
    else
        copy_elements(to, to_step, from, from_step, count, size);
}

static void copy_from(int d, char *to, const struct layout *to_layout, const char *from,
                      const struct layout *from_layout)
{
    size_t size = to_layout->dtype->size;
    int64_t to_step = to_layout->strides[d], from_step = from_layout->strides[d];
    if (d == to_layout->rank - 1) {
        copy_row(to, to_step, from, from_step, to_layout->sizes[d], size);
        return;
    }
    for (int64_t i = 0; i < to_layout->sizes[d]; i++)
        copy_from(d + 1, to + i * to_step * size, to_layout, from + i * from_step * size,
                  from_layout);
}

void layout_copy(char *to, const struct layout *to_layout, const char *from,
                 const struct layout *from_layout)
{
    if (to_layout->rank == 0)
        memcpy(to, from, to_layout->dtype->size);
    else if (!layout_is_empty(to_layout))
        copy_from(0, to, to_layout, from, from_layout);
}

struct dimensions_text dimensions_text(const int64_t *values, int rank)
{
    struct dimensions_text out = { "[" };
    char *end = out.text + 1;
    for (int d = 0; d < rank; d++)
        end += sprintf(end, "%s%" PRId64, d > 0 ? ", " : "", values[d]);
    *end = ']';
    return out;
}
