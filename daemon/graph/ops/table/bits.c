/* Views of bytes as another type, and casts of the types that kernels know only by their bits. */
#include "daemon/graph/ops/table/families.h"

/* Whether so many elements of `from` bytes are a whole number of those of `to` bytes. */
static const struct size *is_whole(struct lowering *lw, const struct size *count, size_t from,
                                   size_t to)
{
    return size_eq(size_mod(count, constant(lw, from >= to ? 1 : to / from)), constant(lw, 0));
}

/* Whether each row is contiguous, and starts at a whole element of `to` bytes. */
static const struct size *has_whole_rows(struct lowering *lw, const struct value *self, size_t to)
{
    const struct prim *prim = self->prim;
    const struct size *const *strides = tensor_strides(lw, self), *one = constant(lw, 1);
    const struct size *whole = one;
    for (size_t d = 0; self->strides && d < prim->rank; d++) {
        const struct size *fits = d + 1 == prim->rank
                                      ? size_eq(strides[d], one)
                                      : is_whole(lw, strides[d], dtype_def(prim->dtype)->size, to);
        whole = size_min(whole, size_is(prim->shape[d], 1) ? one : fits);
    }
    return whole;
}

/* Offsets count from an input's first element, but eager's from the start of its storage. */
static void check_offset(struct lowering *lw, const struct value *self, size_t to)
{
    const struct prim *memory = self->storage->value;
    size_t from = dtype_def(self->prim->dtype)->size;
    const struct size *whole = is_whole(lw, self->offset, from, to);
    if (memory->kind == PRIM_INPUT && memory->operand_count > 0)
        whole = size_min(whole, is_whole(lw, memory->size, dtype_def(memory->dtype)->size, to));
    if (memory->kind == PRIM_INPUT && !size_is(whole, 1))
        decline(lw, "only the host knows where the input starts in its storage");
    CHECK(lw, whole, "the offset %s is not that of a whole element", size_text(self->offset));
}

static struct value *view_as_other_size(struct lowering *lw, struct value *self, enum dtype dtype)
{
    struct shape old = prim_shape(self->prim);
    size_t from = dtype_def(self->prim->dtype)->size, to = dtype_def(dtype)->size;
    if (old.rank == 0)
        fail(lw, "a 0-d tensor cannot be viewed as a type of another size");
    size_t last = old.rank - 1;
    CHECK(lw, is_whole(lw, old.sizes[last], from, to), "rows of %s are not whole elements of %s",
          shape_text(lw, old), dtype_text(dtype));

    /* It copies where `view` would. */
    if (size_is(has_whole_rows(lw, self, to), 0))
        self = tensor_new(lw, self->prim, NULL);
    CHECK(lw, has_whole_rows(lw, self, to), "the strides do not allow a view as %s",
          dtype_text(dtype));
    check_offset(lw, self, to);

    const struct size **sizes = sizes_copy(lw, old), **strides = NULL;
    sizes[last] = size_rescale(sizes[last], from, to);
    if (self->strides) {
        strides = sizes_new(lw, old.rank);
        for (size_t d = 0; d < old.rank; d++)
            strides[d] = d == last ? constant(lw, 1) : size_rescale(self->strides[d], from, to);
    }
    struct shape shape = { old.rank, sizes };
    const struct size *offset = size_rescale(self->offset, from, to);
    struct prim *prim = storage_view(lw, self->storage, dtype, shape,
                                     strides_or_contiguous(lw, shape, strides), offset);
    return tensor_view(lw, self, prim, strides, offset);
}

/* Between types of one size, a kernel need not go through memory. */
static struct value *lower_view_dtype(struct lowering *lw, const struct op_call *call)
{
    struct value *self = ARG("self");
    struct prim *prim = as_tensor(lw, self);
    enum dtype dtype = as_dtype(lw, ARG("dtype"));
    if (dtype_def(dtype)->size != dtype_def(prim->dtype)->size)
        return view_as_other_size(lw, self, dtype);
    return tensor_view(lw, self, prim_bitcast(lw->program, prim, dtype), self->strides,
                       self->offset);
}

const struct op_def bit_ops[] = {
    { "view.dtype(Tensor(a) self, ScalarType dtype)", .lower = lower_view_dtype, NO_GRADIENT,
      .never_copies = true },
    { "view_as_real(Tensor(a) self)",
      .formula = "real = float16 if self.dtype == complex32 else float32 if self.dtype == "
                 "complex64 else float64 if self.dtype == complex128 else None;"
                 "require(real != None, 'it takes a complex tensor');"
                 "view(unsqueeze(self, -1), real)",
      .gradient = "d_self = view_as_complex(contiguous(grad))", .never_copies = true },
    { "view_as_complex(Tensor(a) self)",
      .formula = "pair = complex32 if self.dtype == float16 else complex64 if self.dtype == "
                 "float32 else complex128 if self.dtype == float64 else None;"
                 "require(pair != None, 'it takes f16, f32 or f64');"
                 "require(self.shape[-1] == 2, 'the last size must be 2');"
                 "select(view(self, pair), -1, 0)",
      .gradient = "d_self = view_as_real(grad)", .never_copies = true },
    { "complex(Tensor real, Tensor imag)",
      .formula = "require_type(imag, real.dtype, 'the imaginary part');"
                 "real.dtype == float64 and leave_to_host('kernels move at most 8 bytes');"
                 "view_as_complex(stack(broadcast_tensors([real, imag]), -1))" },
    { "polar(Tensor abs, Tensor angle)",
      .formula = "require_type(angle, abs.dtype, 'the angle');"
                 "require(abs.is_float and not abs.is_half, 'it takes f32 or f64');"
                 "complex(abs * cos(angle), abs * sin(angle))" },

    /* Rotary embeddings multiply by complex numbers of the same type, or by a real number. */
    { "helper::complex_product(Any self, Any other)",
      .formula = "is_tensor(self) and self.dtype == complex64 and "
                 "(not is_tensor(other) or other.dtype == self.dtype) or "
                 "leave_to_host('the host has the other complex types');"
                 "a = unbind(view_as_real(self), -1);"
                 "b = unbind(view_as_real(other), -1) if is_tensor(other) else [other, 0];"
                 "complex(a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0])" },

    /* To and from a type that is not generated. The first gives one that is: for u64, which no
     * other holds, it is `via`. */
    { "helper::decoded(Tensor self, ScalarType via)",
      .formula = "cast(view(self, int16), int32) & 65535 if self.dtype == uint16 else "
                 "cast(view(self, int32), int64) & 4294967295 if self.dtype == uint32 else "
                 "from_uint64(view(self, int64), via) if self.dtype == uint64 else "
                 "from_float8(cast(view(self, uint8), int32), self.dtype)" },
    { "helper::encoded(Tensor self, ScalarType dtype)",
      .formula = "whole = cast(self, int64) if self.is_float else self;"
                 "view(cast(whole, int16) if dtype == uint16 else "
                 "cast(whole, int32) if dtype == uint32 else "
                 "to_uint64(self) if dtype == uint64 else "
                 "cast(to_float8(cast(self, float32), dtype), uint8), dtype)" },

    /* Half of a large one rounds as the whole does, if it keeps the lowest bit. */
    { "helper::from_uint64(Tensor bits, ScalarType via)",
      .formula =
          "halved = ((bits >> 1) & 9223372036854775807) | (bits & 1);"
          "bits if via == int64 else where(bits < 0, cast(halved, via) * 2, cast(bits, via))" },
    { "helper::to_uint64(Tensor self)",
      .formula = "x = widen(self); large = x >= 2.0 ** 63;"
                 "cast(where(large, x - 2.0 ** 64, x), int64) if self.is_float "
                 "else cast(self, int64)" },

    /* The bits of a float8's fraction, and the bias of its exponent. The two "fnuz" types have no
     * infinity and no negative zero, whose bits are their NaN. */
    { "helper::float8_format(ScalarType dtype)",
      .formula = "[3, 7] if dtype == float8_e4m3fn else [3, 8] if dtype == float8_e4m3fnuz else "
                 "[2, 15] if dtype == float8_e5m2 else [2, 16] if dtype == float8_e5m2fnuz else "
                 "leave_to_host('only the host converts this type')" },
    { "helper::from_float8(Tensor byte, ScalarType dtype)",
      .formula = "fraction = float8_format(dtype)[0]; bias = float8_format(dtype)[1];"
                 "code = byte & 127;"
                 "normal = view((code << (23 - fraction)) + ((127 - bias) << 23), float32);"
                 "subnormal = cast(code, float32) * 2.0 ** (1 - bias - fraction);"
                 "finite = where(code < (1 << fraction), subnormal, normal);"
                 "size = where(code == 127, nan, finite) if dtype == float8_e4m3fn else "
                 "where(code > 124, nan, where(code == 124, inf, finite)) if dtype == float8_e5m2 "
                 "else where(byte == 128, nan, finite);"
                 "view(where(byte == 255, 511 << 22, maximum(byte << 23, 1 << 22)), float32) "
                 "if dtype == float8_e8m0fnu else where(byte < 128, size, -size)" },

    /* Rounds to even. What is too large becomes e4m3fn's greatest value, or e5m2's infinity. */
    { "helper::to_float8(Tensor x, ScalarType dtype)",
      .formula =
          "fraction = float8_format(dtype)[0]; bias = float8_format(dtype)[1];"
          "dropped = 23 - fraction; size = abs(x); sign = (view(x, int32) >> 24) & 128;"
          "bits = view(size, int32) - ((127 - bias) << 23);"
          "normal = (bits + ((1 << (dropped - 1)) - 1) + ((bits >> dropped) & 1)) >> dropped;"
          "subnormal = cast(round(size * 2.0 ** (bias + fraction - 1)), int32);"
          "code = where(size < 2.0 ** (1 - bias), subnormal, normal);"
          "last = 126 if dtype == float8_e4m3fn else 124 if dtype == float8_e5m2 else None;"
          "where(isnan(x), 127, minimum(code, last)) | sign if last else "
          "where(code > 127, 128, where(code == 0, 0, code | sign))" },
    { 0 },
};
