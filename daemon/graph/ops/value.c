#include "daemon/graph/ops/value.h"

#include <inttypes.h>
#include <string.h>

enum escape lowering_try(struct lowering *lw, void (*step)(struct lowering *lw))
{
    jmp_buf escape;
    jmp_buf *const outer = lw->escape;
    const unsigned depth = lw->depth;
    enum escape outcome = ESCAPE_NONE;

    lw->escape = &escape;
    switch (setjmp(escape)) {
    case ESCAPE_NONE:
        step(lw);
        break;
    case ESCAPE_DECLINED:
        outcome = ESCAPE_DECLINED;
        break;
    default:
        outcome = ESCAPE_FAILED;
    }
    lw->escape = outer;
    lw->depth = depth;
    return outcome;
}

#define FORMAT_MESSAGE(message, format)                          \
    char message[ERROR_MESSAGE_SIZE];                            \
    va_list arguments;                                           \
    va_start(arguments, format);                                 \
    g_vsnprintf(message, ERROR_MESSAGE_SIZE, format, arguments); \
    va_end(arguments)

void fail(struct lowering *lw, const char *format, ...)
{
    FORMAT_MESSAGE(message, format);
    error_set(lw->err, ERR_INPUT, "%s", message);
    longjmp(*lw->escape, ESCAPE_FAILED);
}

void decline(struct lowering *lw, const char *format, ...)
{
    FORMAT_MESSAGE(message, format);
    error_set(lw->err, ERR_INPUT, "%s", message);
    longjmp(*lw->escape, ESCAPE_DECLINED);
}

void check_size(struct lowering *lw, const struct size *condition, const char *format, ...)
{
    FORMAT_MESSAGE(message, format);
    if (size_is(condition, 0))
        fail(lw, "%s", message);

    /* A region may run alone, so each makes its own checks. */
    void *region = GUINT_TO_POINTER(lw->node->region + 1);
    if (g_hash_table_lookup(lw->checked, condition) == region)
        return;
    g_hash_table_insert(lw->checked, (void *)condition, region);
    prim_check(lw->program, condition, graph_intern(lw->graph, message));
}

const struct size *constant(struct lowering *lw, int64_t value)
{
    return size_constant(lw->graph->sizes, value);
}

struct value *value_copy(struct lowering *lw, const struct value *value)
{
    return arena_copy(lw->arena, value, sizeof *value);
}

struct value *value_none(struct lowering *lw)
{
    return &lw->none;
}

struct value *value_bool(struct lowering *lw, bool truth)
{
    return value_condition(lw, constant(lw, truth));
}

struct value *value_condition(struct lowering *lw, const struct size *condition)
{
    return value_copy(lw, &(struct value){ .kind = VALUE_BOOL, .size = condition });
}

struct value *value_int(struct lowering *lw, int64_t integer)
{
    return value_size(lw, constant(lw, integer));
}

struct value *value_size(struct lowering *lw, const struct size *size)
{
    return value_copy(lw, &(struct value){ .kind = VALUE_INT, .size = size });
}

struct value *value_real(struct lowering *lw, double real)
{
    return value_copy(lw, &(struct value){ .kind = VALUE_REAL, .real = real });
}

struct value *value_runtime_real(struct lowering *lw, struct prim *prim)
{
    return value_copy(lw, &(struct value){ .kind = VALUE_REAL, .prim = prim });
}

struct value *value_literal(struct lowering *lw, struct arg literal)
{
    literal.keyword = NULL;
    return value_copy(lw, &(struct value){ .kind = VALUE_LITERAL, .literal = literal });
}

struct value *value_dtype(struct lowering *lw, enum dtype dtype)
{
    return value_literal(lw, arg_dtype(dtype));
}

struct value *value_list(struct lowering *lw, size_t count)
{
    struct value **items = ARENA_NEW(lw->arena, struct value *, count);
    return value_copy(lw, &(struct value){ .kind = VALUE_LIST, .count = count, .items = items });
}

struct value *value_shape(struct lowering *lw, struct shape shape)
{
    struct value *list = value_list(lw, shape.rank);
    for (size_t i = 0; i < shape.rank; i++)
        list->items[i] = value_size(lw, shape.sizes[i]);
    return list;
}

bool is_none(const struct value *value)
{
    return value->kind == VALUE_NONE;
}

bool is_number(const struct value *value)
{
    return value->kind == VALUE_BOOL || value->kind == VALUE_INT || value->kind == VALUE_REAL;
}

bool is_constant_number(const struct value *value)
{
    if (value->kind == VALUE_REAL)
        return !value->prim;
    return is_number(value) && size_is_constant(value->size);
}

bool is_tensor(const struct value *value)
{
    return value->kind == VALUE_TENSOR;
}

static const char *text_of(const struct value *value)
{
    if (value->kind != VALUE_LITERAL)
        return NULL;
    enum arg_kind kind = value->literal.kind;
    bool has_text = kind == ARG_STRING || kind == ARG_ENUM || kind == ARG_DEVICE;
    return has_text ? value->literal.text : NULL;
}

bool is_text(const struct value *value, const char *text)
{
    return text && g_strcmp0(text_of(value), text) == 0;
}

static double constant_real(const struct value *number)
{
    return number->kind == VALUE_REAL ? number->real : (double)number->size->value;
}

bool values_equal(const struct value *a, const struct value *b)
{
    if (is_number(a) && is_number(b)) {
        if (a->kind != VALUE_REAL && b->kind != VALUE_REAL)
            return a->size == b->size;
        return is_constant_number(a) && is_constant_number(b) &&
               constant_real(a) == constant_real(b);
    }
    if (a->kind != b->kind)
        return false;
    if (a->kind == VALUE_LIST) {
        bool equal = a->count == b->count;
        for (size_t i = 0; equal && i < a->count; i++)
            equal = values_equal(a->items[i], b->items[i]);
        return equal;
    }
    if (a->kind == VALUE_LITERAL && a->literal.kind == ARG_DTYPE)
        return b->literal.kind == ARG_DTYPE && a->literal.dtype == b->literal.dtype;
    return a == b || is_text(a, text_of(b));
}

const char *value_description(const struct value *value)
{
    static const char *const descriptions[] = {
        [VALUE_NONE] = "None",      [VALUE_BOOL] = "a bool", [VALUE_INT] = "an int",
        [VALUE_REAL] = "a float",   [VALUE_LIST] = "a list", [VALUE_TENSOR] = "a tensor",
        [VALUE_LITERAL] = "a name",
    };
    return descriptions[value->kind];
}

static void expect(struct lowering *lw, bool met, const char *wanted, const struct value *value)
{
    if (!met)
        fail(lw, "expected %s, not %s", wanted, value_description(value));
}

double as_real(struct lowering *lw, const struct value *value)
{
    expect(lw, is_number(value), "a number", value);
    if (!is_constant_number(value))
        decline(lw, "an argument that must be constant is known only at run time");
    return constant_real(value);
}

bool as_truth(struct lowering *lw, const struct value *value)
{
    if (is_number(value))
        return as_real(lw, value) != 0;
    return value->kind == VALUE_LIST ? value->count > 0 : !is_none(value);
}

const struct size *as_size(struct lowering *lw, const struct value *value)
{
    expect(lw, value->kind == VALUE_INT || value->kind == VALUE_BOOL, "an int", value);
    return value->size;
}

int64_t as_int(struct lowering *lw, const struct value *value)
{
    const struct size *size = as_size(lw, value);
    if (!size_is_constant(size))
        decline(lw, "%s must be constant here", size_text(size));
    return size->value;
}

const struct value *as_list(struct lowering *lw, const struct value *value)
{
    expect(lw, value->kind == VALUE_LIST, "a list", value);
    return value;
}

struct shape as_sizes(struct lowering *lw, const struct value *value)
{
    const struct size **sizes = sizes_new(lw, as_list(lw, value)->count);
    for (size_t i = 0; i < value->count; i++)
        sizes[i] = as_size(lw, value->items[i]);
    return (struct shape){ value->count, sizes };
}

enum dtype as_dtype(struct lowering *lw, const struct value *value)
{
    expect(lw, value->kind == VALUE_LITERAL && value->literal.kind == ARG_DTYPE, "a dtype", value);
    return value->literal.dtype;
}

struct prim *as_tensor(struct lowering *lw, const struct value *value)
{
    expect(lw, is_tensor(value), "a tensor", value);
    return value->prim;
}

struct value *list_item(struct lowering *lw, const struct value *list, int64_t index)
{
    int64_t count = as_list(lw, list)->count;
    if (index < -count || index >= count)
        fail(lw, "position %" PRId64 " is out of range: there are %" PRId64, index, count);
    return list->items[index < 0 ? index + count : index];
}

size_t as_dim(struct lowering *lw, const struct value *value, size_t rank)
{
    int64_t dim = as_int(lw, value), count = MAX(rank, 1);
    if (dim < -count || dim >= count)
        fail(lw, "dimension %" PRId64 " is out of range for rank %zu", dim, rank);
    return dim < 0 ? dim + count : dim;
}

uint32_t as_dims(struct lowering *lw, const struct value *value, size_t rank)
{
    uint32_t all = (UINT32_C(1) << rank) - 1, dims = 0;
    if (value->kind == VALUE_INT)
        return (UINT32_C(1) << as_dim(lw, value, rank)) & all;
    if (is_none(value) || as_list(lw, value)->count == 0)
        return all;

    for (size_t i = 0; i < value->count; i++) {
        size_t dim = as_dim(lw, value->items[i], rank);
        if (dims >> dim & 1)
            fail(lw, "dimension %zu is given twice", dim);
        dims |= UINT32_C(1) << dim;
    }
    return dims & all;
}

const char *shape_text(struct lowering *lw, struct shape shape)
{
    const char *text = "";
    for (size_t i = 0; i < shape.rank; i++)
        text = arena_printf(lw->arena, "%s%s%s", text, i ? ", " : "", size_text(shape.sizes[i]));
    return arena_printf(lw->arena, "[%s]", text);
}

const char *dtype_text(enum dtype dtype)
{
    return dtype_def(dtype)->name;
}

const struct size **sizes_new(struct lowering *lw, size_t rank)
{
    if (rank > GRAPH_MAX_RANK)
        fail(lw, "a tensor would have %zu dimensions; the limit is %d", rank, GRAPH_MAX_RANK);
    return ARENA_NEW(lw->arena, const struct size *, rank);
}

const struct size **sizes_copy(struct lowering *lw, struct shape shape)
{
    const struct size **sizes = sizes_new(lw, shape.rank);
    for (size_t i = 0; i < shape.rank; i++)
        sizes[i] = shape.sizes[i];
    return sizes;
}
