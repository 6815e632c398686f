#include "proto/exported.h"

#include "shared/scope.h"

static const struct {
    int number;
    enum dtype dtype;
} dtypes[] = {
    { 1, DTYPE_U8 },          { 2, DTYPE_I8 },           { 3, DTYPE_I16 },
    { 4, DTYPE_I32 },         { 5, DTYPE_I64 },          { 6, DTYPE_F16 },
    { 7, DTYPE_F32 },         { 8, DTYPE_F64 },          { 9, DTYPE_C32 },
    { 10, DTYPE_C64 },        { 11, DTYPE_C128 },        { 12, DTYPE_BOOL },
    { 13, DTYPE_BF16 },       { 28, DTYPE_U16 },         { 29, DTYPE_F8_E4M3FN },
    { 30, DTYPE_F8_E5M2 },    { 31, DTYPE_F8_E4M3FNUZ }, { 32, DTYPE_F8_E5M2FNUZ },
    { 33, DTYPE_F8_E8M0FNU }, { 34, DTYPE_U32 },         { 35, DTYPE_U64 },
};

bool exported_dtype(const json_t *number, enum dtype *dtype, struct error *err)
{
    for (size_t i = 0; i < COUNT_OF(dtypes); i++) {
        *dtype = dtypes[i].dtype;
        if (dtypes[i].number == json_integer_value(number))
            return true;
    }
    return error_set(err, ERR_INPUT, "element type %" JSON_INTEGER_FORMAT " is unknown",
                     json_integer_value(number));
}
