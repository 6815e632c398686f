/* Where a tensor's elements lie, once every size is a number. */
#pragma once

#include <dlpack/dlpack.h>

#include "proto/protocol.h"
#include "shared/dtype.h"
#include "shared/error.h"

struct layout {
    const struct dtype_def *dtype;
    int rank;
    int64_t sizes[PLAN_MAX_RANK];
    int64_t strides[PLAN_MAX_RANK]; /* in elements */
};

struct dimensions_text {
    char text[PLAN_MAX_RANK * 22 + 3];
};

DLDataType dtype_to_dlpack(const struct dtype_def *dtype);

/* DTYPE_LIMIT if there is none such. */
enum dtype dtype_from_dlpack(DLDataType type);

/* Checks that the tensor is on the CPU, has this type and rank, and could be read. */
bool layout_of_tensor(struct layout *layout, const DLTensor *tensor, const struct dtype_def *dtype,
                      int rank, struct error *err);

/* A tensor that borrows the layout's arrays. */
DLTensor layout_to_tensor(struct layout *layout, void *data, uint64_t byte_offset);

static inline char *tensor_first_element(const DLTensor *tensor)
{
    return tensor->data ? (char *)tensor->data + tensor->byte_offset : NULL;
}

void layout_make_contiguous(struct layout *layout);
bool layout_is_empty(const struct layout *layout);

/* The bytes from the first element to the end of the last. False if that is no number: a size or
 * stride is negative, or the sum overflows. */
bool layout_span(const struct layout *layout, size_t *bytes);

/* The bytes of its distinct elements. */
uint64_t layout_bytes(const struct layout *layout);

/* For layouts of the same sizes. Strides that reach no second element do not count. */
bool layout_same_strides(const struct layout *a, const struct layout *b);

/* Whether a copy gives each element a place of its own, unless it shared one already. */
bool layout_can_hold(const struct layout *to, const struct layout *from);

/* Between layouts of the same type and sizes. */
void layout_copy(char *to, const struct layout *to_layout, const char *from,
                 const struct layout *from_layout);

/* "[2, 3]" */
struct dimensions_text dimensions_text(const int64_t *values, int rank);
