/* Expressions as C. */
#include <math.h>
#include <string.h>

#include "daemon/graph/cpu/product.h"
#include "daemon/graph/cpu/writer.h"
#include "daemon/graph/fusion/index.h"

static const char *real_code(struct writer *writer, enum dtype type, double value)
{
    const char *suffix = type == DTYPE_F32 ? "f" : "";
    const char *sign = signbit(value) ? "-" : "";
    if (isnan(value))
        return format(writer, "%s__builtin_nan%s(\"\")", sign, suffix);
    if (isinf(value))
        return format(writer, "%s__builtin_inf%s()", sign, suffix);
    char digits[G_ASCII_DTOSTR_BUF_SIZE];
    g_ascii_formatd(digits, sizeof digits, type == DTYPE_F32 ? "%.9g" : "%.17g", value);
    return format(writer, "%s%s%s", digits, strpbrk(digits, ".e") ? "" : ".0", suffix);
}

static const char *integer_code(struct writer *writer, enum dtype type, int64_t value)
{
    const char *suffix = type == DTYPE_I64 ? "L" : "";
    if (type == DTYPE_BOOL)
        return value ? "~0" : "0";
    if (value == (type == DTYPE_I64 ? INT64_MIN : INT32_MIN))
        return format(writer, "~%" G_GINT64_FORMAT "%s", ~value, suffix);
    return format(writer, "%" G_GINT64_FORMAT "%s", value, suffix);
}

const char *constant_code(struct writer *writer, enum dtype type, const struct expr *constant)
{
    const char *code = dtype_is_float(type) ? real_code(writer, type, constant->real)
                                            : integer_code(writer, type, constant->integer);
    return code[0] == '-' ? format(writer, "(%s)", code) : code;
}

static const char *call(struct writer *writer, const char *helper, enum dtype type, bool vector,
                        const char *arguments)
{
    return format(writer, "%s_%s(%s)", helper, type_name(writer, type, vector), arguments);
}

const char *operand_code(struct writer *writer, const struct expr *expr, bool vector)
{
    if (expr->kind == EXPR_INDIRECT)
        return operand_code(writer, expr->operands[0], vector);
    const char *code = expr->kind == EXPR_CONSTANT ? constant_code(writer, expr->type, expr)
                       : expr->kind == EXPR_NUMBER ? number_code(writer, expr->prim)
                                                   : writer->names[expr->id];
    bool spread = vector && !role_of(writer, expr)->varies;
    return spread ? call(writer, "splat", expr->type, true, code) : code;
}

static const char *fill_in(struct writer *writer, const char *infix, const char *const *operands)
{
    g_autoptr(GString) code = g_string_new(NULL);
    for (const char *c = infix; *c; c++)
        if (*c == '$')
            g_string_append(code, operands[*++c - '0']);
        else
            g_string_append_c(code, *c);
    return format(writer, "%s", code->str);
}

static const char *op_code(struct writer *writer, enum scalar_op op, enum dtype type, bool vector,
                           const char *const *operands)
{
    static const char *const argument_lists[] = { "", "$0", "$0, $1", "$0, $1, $2" };
    const struct scalar_def *def = scalar_def(op);
    if (def->infix)
        return fill_in(writer, def->infix, operands);
    return call(writer, def->name, type, vector,
                fill_in(writer, argument_lists[def->arity], operands));
}

const char *apply_code(struct writer *writer, enum scalar_op op, enum dtype type, bool vector,
                       const char *a, const char *b)
{
    return op_code(writer, op, type, vector, (const char *[]){ a, b, NULL });
}

/* C's own division is safe, and the compiler makes a constant one fast. */
static const char *plain_division(const struct expr *expr)
{
    if (!scalar_def(expr->op)->divides)
        return NULL;
    if (dtype_is_float(expr->type))
        return expr->op == SCALAR_DIV ? "$0 / $1" : NULL;
    const struct expr *divisor = expr->operands[1];
    if (divisor->kind != EXPR_CONSTANT || divisor->integer <= 0)
        return NULL;
    return expr->op == SCALAR_DIV ? "$0 / $1" : "$0 % $1";
}

/* Between 8-byte lanes, a comparison's own mask selects without being narrowed to a truth value. */
static const char *wide_mask_code(struct writer *writer, const struct expr *select)
{
    static const char *const tests[] = { [SCALAR_EQ] = "$0 == $1",
                                         [SCALAR_NE] = "$0 != $1",
                                         [SCALAR_LT] = "$0 < $1",
                                         [SCALAR_LE] = "$0 <= $1" };
    const struct expr *test = select->operands[0];
    const struct role *role = role_of(writer, test);
    if (test->kind != EXPR_SCALAR || !scalar_def(test->op)->gives_bool || !role->varies ||
        role->cached || dtype_def(select->type)->size != 8 ||
        dtype_def(test->operands[0]->type)->size != 8)
        return NULL;
    return fill_in(writer, tests[test->op],
                   (const char *[]){ operand_code(writer, test->operands[0], true),
                                     operand_code(writer, test->operands[1], true) });
}

static const char *scalar_code(struct writer *writer, const struct expr *expr, bool vector)
{
    const char *operands[3] = { "", "", "" };
    for (size_t i = 0; i < expr->operand_count; i++)
        operands[i] = operand_code(writer, expr->operands[i], vector);
    const char *mask = expr->op == SCALAR_SELECT ? wide_mask_code(writer, expr) : NULL;
    if (mask)
        return call(writer, "blend", expr->type, true,
                    format(writer, "%s, %s, %s", mask, operands[1], operands[2]));
    const char *infix = plain_division(expr);
    if (expr->op == SCALAR_SELECT && !role_of(writer, expr->operands[0])->varies) {
        operands[0] = operand_code(writer, expr->operands[0], false);
        infix = "$0 ? $1 : $2";
    }
    if (infix)
        return fill_in(writer, infix, operands);
    return op_code(writer, expr->op, expr->operands[expr->operand_count - 1]->type, vector,
                   operands);
}

static const char *convert_element(struct writer *writer, const char *helper, const char *value,
                                   enum dtype element, bool vector)
{
    if (dtype_def(element)->size >= 4)
        return value;
    return format(writer, "%s_%s(%s)", helper, element_name(writer, element, vector), value);
}

const char *narrow_code(struct writer *writer, const char *value, enum dtype element, bool vector)
{
    return element == DTYPE_BOOL ? value
                                 : convert_element(writer, "narrow", value, element, vector);
}

const char *unpack_code(struct writer *writer, const char *raw, enum dtype element, bool vector)
{
    return convert_element(writer, "unpack", raw, element, vector);
}

const char *pack_code(struct writer *writer, const char *value, enum dtype element, bool vector)
{
    return convert_element(writer, "pack", value, element, vector);
}

static void append_term(struct writer *writer, GString *code, const char *atom,
                        const struct size *factor)
{
    bool negative = size_is_constant(factor) && factor->value < 0 && factor->value != INT64_MIN;
    if (negative)
        factor = size_mul_int(factor, -1);
    if (code->len > 0)
        g_string_append(code, negative ? " - " : " + ");
    else if (negative)
        g_string_append_c(code, '-');

    if (!atom)
        g_string_append(code, size_code(writer, factor));
    else if (size_is(factor, 1))
        g_string_append(code, atom);
    else
        g_string_append_printf(code, "%s * %s", atom, size_code(writer, factor));
}

const char *index_code(struct writer *writer, const struct index *index, const struct size *shift)
{
    g_autoptr(GString) code = g_string_new(NULL);
    for (const struct index_term *term = index->terms; term < index->terms + index->count; term++) {
        const struct expr *atom = term->atom;
        if (atom->kind != EXPR_AXIS && !role_of(writer, atom)->varies)
            append_term(writer, code, operand_code(writer, atom, false), term->factor);
        else if (atom->kind == EXPR_AXIS && writer->axis_names[atom->id])
            append_term(writer, code, writer->axis_names[atom->id], term->factor);
    }
    const struct size *offset = shift ? size_sub(index->offset, shift) : index->offset;
    if (code->len == 0 || !size_is(offset, 0))
        append_term(writer, code, NULL, offset);
    return format(writer, "%s", code->str);
}

const char *lane_offsets_code(struct writer *writer, const struct index *index, enum dtype type)
{
    g_autoptr(GString) code = g_string_new(NULL);
    for (const struct index_term *term = index->terms; term < index->terms + index->count; term++) {
        const struct expr *atom = term->atom;
        if (role_of(writer, atom)->varies)
            append_term(writer, code,
                        atom->kind == EXPR_AXIS ? call(writer, "ramp", type, true, "")
                                                : operand_code(writer, atom, true),
                        term->factor);
    }
    return code->len ? format(writer, "%s", code->str) : call(writer, "splat", type, true, "0");
}

/* The value of an index in each lane. */
static const char *index_value_code(struct writer *writer, const struct index *index,
                                    enum dtype type, bool vector)
{
    const char *first = index_code(writer, index, NULL);
    if (!vector)
        return first;
    return format(writer, "%s + %s", call(writer, "splat", type, true, first),
                  lane_offsets_code(writer, index, type));
}

const char *tail_mask_code(struct writer *writer)
{
    return writer->masked ? call(writer, "first_lanes", DTYPE_I32, true, "count") : NULL;
}

static const char *negative_code(struct writer *writer, const struct index *index, bool vector)
{
    size_t axis = writer->nest->vector_axis;
    const struct size *step = index_factor(index, axis);
    if (vector && step && size_is(step, 1) && !index_is_irregular(index, axis))
        return call(writer, "first_lanes", DTYPE_I32, true,
                    format(writer, "-(%s)", index_code(writer, index, NULL)));
    return call(writer, "lt", DTYPE_I64, vector,
                format(writer, "%s, 0", index_value_code(writer, index, DTYPE_I64, vector)));
}

static const char *bitcast_code(struct writer *writer, const struct expr *expr, bool vector)
{
    const char *value = operand_code(writer, expr->operands[0], vector);
    if (dtype_def(expr->fits)->size >= 4)
        return call(writer, "as", expr->type, vector, value);
    const char *raw = format(writer, "(%s)%s", element_name(writer, expr->fits, vector),
                             pack_code(writer, value, expr->element, vector));
    return unpack_code(writer, raw, expr->fits, vector);
}

const char *value_code(struct writer *writer, const struct expr *expr)
{
    bool vector = role_of(writer, expr)->varies;
    switch (expr->kind) {
    case EXPR_QUOTIENT:
    case EXPR_REMAINDER:
        return format(writer, "(%s) %c %s",
                      index_value_code(writer, expr->index, DTYPE_I64, vector),
                      expr->kind == EXPR_QUOTIENT ? '/' : '%', literal_code(writer, expr->size));
    case EXPR_INDEX:
        return index_value_code(writer, expr->index, expr->type, vector);
    case EXPR_NEGATIVE:
        return negative_code(writer, expr->index, vector);
    case EXPR_LOAD:
        return load_code(writer, expr, vector);
    case EXPR_PRODUCT:
        return product_code(writer, expr);
    case EXPR_DEPTHWISE:
        return depthwise_code(writer);
    case EXPR_CONVERT:
        return call(writer, "to", expr->type, vector,
                    operand_code(writer, expr->operands[0], vector));
    case EXPR_NARROW:
        if (expr->fits == DTYPE_BF16 && expr->operands[0]->short_nans)
            return convert_element(writer, "nearest",
                                   operand_code(writer, expr->operands[0], vector), DTYPE_BF16,
                                   vector);
        return narrow_code(writer, operand_code(writer, expr->operands[0], vector), expr->fits,
                           vector);
    case EXPR_BITCAST:
        return bitcast_code(writer, expr, vector);
    default:
        return scalar_code(writer, expr, vector);
    }
}
