#include "client/run/element.h"

#include <math.h>
#include <string.h>

static inline float float_of_bits(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline uint32_t bits_of_float(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float from_bf16(uint16_t half)
{
    return float_of_bits((uint32_t)half << 16);
}

static inline uint16_t to_bf16(float value)
{
    uint32_t bits = bits_of_float(value);
    return isnan(value) ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

/* Scaling by the difference of the exponents' biases handles subnormals too. */
static inline float from_f16(uint16_t half)
{
    uint32_t sign = (uint32_t)(half & 0x8000) << 16, rest = (uint32_t)(half & 0x7fff) << 13;
    uint32_t finite = bits_of_float(float_of_bits(rest) * 0x1p112F);
    uint32_t special = (half & 0x7c00) == 0x7c00 ? 0x7f800000 : 0;
    return float_of_bits(sign | finite | special);
}

static inline uint16_t to_f16(float value)
{
    uint16_t sign = bits_of_float(value) >> 16 & 0x8000;
    float magnitude = fabsf(value);
    if (isnan(value))
        return 0x7e00;
    if (magnitude >= 65520.0F)
        return sign | 0x7c00;

    /* The spacing of floats above 0.5 is that of subnormal halves, so the addition rounds. */
    if (magnitude < 0x1p-14F)
        return sign | (bits_of_float(magnitude + 0.5F) - bits_of_float(0.5F));
    uint32_t bits = bits_of_float(magnitude) - ((127 - 15) << 23);
    return sign | (bits + 0xfff + (bits >> 13 & 1)) >> 13;
}

#define AS_IT_IS(value) (value)

#define ELEMENT_TYPES(X)                                           \
    X(DTYPE_BOOL, uint8_t, DTYPE_I64, int64_t, AS_IT_IS, AS_IT_IS) \
    X(DTYPE_U8, uint8_t, DTYPE_I64, int64_t, AS_IT_IS, AS_IT_IS)   \
    X(DTYPE_I8, int8_t, DTYPE_I64, int64_t, (int64_t), AS_IT_IS)   \
    X(DTYPE_I16, int16_t, DTYPE_I64, int64_t, AS_IT_IS, AS_IT_IS)  \
    X(DTYPE_I32, int32_t, DTYPE_I64, int64_t, AS_IT_IS, AS_IT_IS)  \
    X(DTYPE_I64, int64_t, DTYPE_I64, int64_t, AS_IT_IS, AS_IT_IS)  \
    X(DTYPE_F16, uint16_t, DTYPE_F32, float, from_f16, to_f16)     \
    X(DTYPE_BF16, uint16_t, DTYPE_F32, float, from_bf16, to_bf16)  \
    X(DTYPE_F32, float, DTYPE_F32, float, AS_IT_IS, AS_IT_IS)      \
    X(DTYPE_F64, double, DTYPE_F64, double, AS_IT_IS, AS_IT_IS)

enum {
    RUN = 16
};

typedef void converter(void *restrict to, const void *restrict from, int64_t step, int64_t count);

struct conversion {
    enum dtype wide_type;
    converter *widen, *narrow;
};

/* Baseline x86-64 packs halves so slowly that rounding takes a third of a small product's time.
 * clang would export the clones' resolvers, and ThreadSanitizer starts after they run. */
#if defined(__x86_64__) && !defined(__clang__) && !defined(__SANITIZE_THREAD__)
#define CLONED __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define CLONED
#endif

/* A dense row goes in runs of a constant length, which the compiler vectorises. */
#define DEFINE_LOOP(name, to_type, to_step, from_type, from_step, convert)                    \
    CLONED static void name(void *restrict to, const void *restrict from, int64_t step,       \
                            int64_t count)                                                    \
    {                                                                                         \
        typedef __typeof__(to_type) __attribute__((aligned(1))) target;                       \
        typedef __typeof__(from_type) __attribute__((aligned(1))) source;                     \
        int64_t i = 0;                                                                        \
        for (; step == 1 && i + RUN <= count; i += RUN)                                       \
            for (int j = 0; j < RUN; j++)                                                     \
                ((target *)to)[i + j] = convert(((const source *)from)[i + j]);               \
        for (; i < count; i++)                                                                \
            ((target *)to)[i * (to_step)] = convert(((const source *)from)[i * (from_step)]); \
    }

#define DEFINE_CONVERSION(dtype, type, wide_dtype, wide_type, widen, narrow) \
    DEFINE_LOOP(widen_##dtype, wide_type, 1, type, step, widen)              \
    DEFINE_LOOP(narrow_##dtype, type, step, wide_type, 1, narrow)
ELEMENT_TYPES(DEFINE_CONVERSION)

#define CONVERSION_ROW(dtype, type, wide_dtype, ...) \
    [dtype] = { wide_dtype, widen_##dtype, narrow_##dtype },
static const struct conversion conversions[DTYPE_LIMIT] = { ELEMENT_TYPES(CONVERSION_ROW) };

enum dtype element_wide_type(enum dtype dtype)
{
    return conversions[dtype].widen ? conversions[dtype].wide_type : DTYPE_LIMIT;
}

void element_widen(void *wide, enum dtype dtype, const void *row, int64_t step, int64_t count)
{
    conversions[dtype].widen(wide, row, step, count);
}

void element_narrow(const void *wide, enum dtype dtype, void *row, int64_t step, int64_t count)
{
    conversions[dtype].narrow(row, wide, step, count);
}

double element_real(enum dtype dtype, const void *element)
{
    union {
        int64_t integer;
        float single;
        double real;
    } wide = { 0 };
    element_widen(&wide, dtype, element, 1, 1);
    enum dtype type = element_wide_type(dtype);
    return type == DTYPE_I64 ? (double)wide.integer : type == DTYPE_F32 ? wide.single : wide.real;
}
