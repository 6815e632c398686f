#include "daemon/graph/ops/table/scalars.h"

#include <float.h>
#include <math.h>

#include "daemon/graph/ops/table/families.h"

/* The finite values of a type. */
struct range {
    double least, greatest;
};

static struct range range_of(enum dtype dtype)
{
    switch (dtype) {
    case DTYPE_U8:
        return (struct range){ 0, UINT8_MAX };
    case DTYPE_I8:
        return (struct range){ INT8_MIN, INT8_MAX };
    case DTYPE_I16:
        return (struct range){ INT16_MIN, INT16_MAX };
    case DTYPE_I32:
        return (struct range){ INT32_MIN, INT32_MAX };
    case DTYPE_I64:
        return (struct range){ -0x1p63, 0x1.fffffffffffffp62 };
    case DTYPE_F16:
        return (struct range){ -0x1.ffcp15, 0x1.ffcp15 };
    case DTYPE_BF16:
        return (struct range){ -0x1.fep127, 0x1.fep127 };
    case DTYPE_F32:
        return (struct range){ -FLT_MAX, FLT_MAX };
    default:
        return (struct range){ -DBL_MAX, DBL_MAX };
    }
}

struct value *lower_limit(struct lowering *lw, const struct op_call *call)
{
    enum dtype dtype = as_dtype(lw, ARG("dtype"));
    struct range range = range_of(dtype);
    double limit = call->op->def->variant < 0 ? range.least : range.greatest;
    return dtype_is_float(dtype) ? value_real(lw, limit) : value_int(lw, (int64_t)limit);
}

static bool real_fits(double real, enum dtype dtype)
{
    struct range range = range_of(dtype);
    if (dtype_is_float(dtype))
        return !isfinite(real) || fabs(real) <= range.greatest;
    return real >= range.least && real < range.greatest + 1;
}

/* A negative integer wraps round in an unsigned type. */
static void require_integer_fits(struct lowering *lw, const struct size *integer, enum dtype dtype)
{
    struct range range = range_of(dtype);
    if (range.greatest > INT32_MAX)
        return;
    const struct size *least = constant(lw, (int64_t)fmin(range.least, -range.greatest));
    const struct size *greatest = constant(lw, (int64_t)range.greatest);
    CHECK(lw, size_min(size_le(least, integer), size_le(integer, greatest)), "%s overflows %s",
          size_text(integer), dtype_text(dtype));
}

/* A number that only the run knows would cost a kernel of its own, and is left unchecked where the
 * type has the range of f32. */
struct value *lower_fitting(struct lowering *lw, const struct op_call *call)
{
    struct value *number = ARG("number");
    enum dtype dtype = as_dtype(lw, ARG("dtype"));
    if (is_none(number) || number->kind == VALUE_BOOL || dtype == DTYPE_BOOL ||
        !dtype_is_generated(dtype) || (is_tensor(number) && number->prim->dtype == dtype))
        return number;

    if (number->kind == VALUE_INT)
        require_integer_fits(lw, number->size, dtype);
    else if (is_constant_number(number) && !real_fits(number->real, dtype))
        fail(lw, "%g overflows %s", number->real, dtype_text(dtype));
    else if (!is_constant_number(number) && range_of(dtype).greatest <= INT32_MAX)
        CALL(lw, "require_fit", number, ARG("dtype"));
    return number;
}

struct value *lower_rounded(struct lowering *lw, const struct op_call *call)
{
    struct value *self = ARG("self");
    enum dtype dtype = as_dtype(lw, ARG("dtype"));
    if (!dtype_is_half(dtype))
        return self;

    struct prim *rounded = prim_cast(lw->program, value_prim(lw, self, dtype), dtype);
    if (is_constant_number(self))
        return value_real(lw, rounded->real);
    struct value *tensor = lw->tracer ? convert(lw, self, dtype) : tensor_new(lw, rounded, NULL);
    return is_tensor(self) ? tensor : CALL(lw, "item", tensor);
}
