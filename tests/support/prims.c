/* Building and interpreting programs of primitives. */
#include "tests/support/prims.h"

#include <math.h>

#include "daemon/graph/prim/depthwise.h"
#include "tests/support/support.h"

struct trial *trial_new(void)
{
    struct graph *graph = graph_new();
    struct trial *trial = ARENA_NEW(graph->arena, struct trial, 1);
    *trial = (struct trial){ .graph = graph,
                             .program = program_new(graph),
                             .symbols = arena_table(graph->arena, NULL, NULL),
                             .values = arena_table(graph->arena, NULL, NULL) };
    trial_node(trial, "test.op.default", 0);
    return trial;
}

void trial_free(struct trial *trial)
{
    program_free(trial->program);
    graph_free(trial->graph);
}

uint32_t trial_node(struct trial *trial, const char *target, uint32_t region)
{
    struct node *node = graph_add(trial->graph, NODE_CALL, NULL, target, NULL, 0, NULL, NULL);
    node->region = region;
    program_at(trial->program, node);
    return node->index;
}

const struct size *trial_symbol(struct trial *trial, int64_t value)
{
    const char *name = arena_printf(trial->graph->arena, "s%u", g_hash_table_size(trial->symbols));
    const struct size *symbol = size_symbol(trial->graph->sizes, name);
    size_assume_nonnegative(symbol);
    g_hash_table_insert(trial->symbols, (gpointer)symbol,
                        (gpointer)size_constant(trial->graph->sizes, value));

    /* An input gives the plan its value. */
    trial_input(trial, DTYPE_U8, (struct shape){ 1, &symbol }, NULL);
    return symbol;
}

static const struct size *symbol_value(const struct size *symbol, void *symbols)
{
    return g_hash_table_lookup(symbols, symbol);
}

int64_t trial_size(struct trial *trial, const struct size *size)
{
    return size_substitute(trial->graph->sizes, size, symbol_value, trial->symbols)->value;
}

size_t trial_count(struct trial *trial, struct shape shape)
{
    return trial_size(trial, size_product(trial->graph->sizes, shape.sizes, shape.rank));
}

struct shape trial_shape(struct trial *trial, const int64_t *sizes, size_t rank)
{
    const struct size **constants = ARENA_NEW(trial->graph->arena, const struct size *, rank);
    for (size_t d = 0; d < rank; d++)
        constants[d] = size_constant(trial->graph->sizes, sizes[d]);
    return (struct shape){ rank, constants };
}

static struct prim *add_input(struct trial *trial, enum dtype dtype, struct shape shape,
                              const struct size *const *strides, bool frozen)
{
    const struct node *current = trial->program->origin;
    const struct type *type = type_tensor(trial->graph, dtype, shape.rank, shape.sizes, strides);
    struct node *node =
        graph_add(trial->graph, NODE_PLACEHOLDER, NULL, "input", NULL, 0, type, NULL);
    node->frozen = frozen;
    program_at(trial->program, node);
    struct prim *input = program_input(trial->program).value;
    program_at(trial->program, current);
    return input;
}

struct prim *trial_input(struct trial *trial, enum dtype dtype, struct shape shape,
                         const struct size *const *strides)
{
    return add_input(trial, dtype, shape, strides, false);
}

struct prim *trial_frozen_input(struct trial *trial, enum dtype dtype, struct shape shape)
{
    return add_input(trial, dtype, shape, NULL, true);
}

void trial_output(struct trial *trial, struct prim *value)
{
    program_output(
        trial->program,
        (struct port){ .kind = PORT_TENSOR, .value = prim_store(trial->program, value, NULL) });
}

const Pb__Plan *trial_plan(struct trial *trial, const char *target)
{
    struct error err = { 0 };
    trial->plan = program_compile(trial->program, &target_find(target, NULL)->backend, &err);
    assert_ok(trial->plan, err);
    return trial->plan;
}

static number wrap(enum dtype dtype, int64_t value)
{
    int unused = 64 - 8 * dtype_def(dtype)->size;
    if (dtype == DTYPE_BOOL || dtype == DTYPE_U8)
        return value & (dtype == DTYPE_BOOL ? 1 : 255);
    return (int64_t)((uint64_t)value << unused) >> unused;
}

static int64_t integer_op(enum scalar_op op, int64_t a, int64_t b, int bits)
{
    switch (op) {
    case SCALAR_ADD:
        return (int64_t)((uint64_t)a + b);
    case SCALAR_SUB:
        return (int64_t)((uint64_t)a - b);
    case SCALAR_MUL:
        return (int64_t)((uint64_t)a * b);
    case SCALAR_NEG:
    case SCALAR_ABS:
        return op == SCALAR_ABS && a > 0 ? a : (int64_t)(0 - (uint64_t)a);
    case SCALAR_DIV:
        return b == -1 ? (int64_t)(0 - (uint64_t)a) : a / b;
    case SCALAR_FMOD:
        return b == -1 ? 0 : a % b;
    case SCALAR_AND:
        return a & b;
    case SCALAR_OR:
        return a | b;
    case SCALAR_XOR:
        return a ^ b;
    case SCALAR_NOT:
        return ~a;
    case SCALAR_SHIFT_LEFT:
        return b < 0 || b >= bits ? 0 : (int64_t)((uint64_t)a << b);
    default:
        assert_int_equal(op, SCALAR_SHIFT_RIGHT);
        return a >> (b < 0 || b >= bits ? 63 : b);
    }
}

static number real_op(enum scalar_op op, number a, number b)
{
    switch (op) {
    case SCALAR_ADD:
        return a + b;
    case SCALAR_SUB:
        return a - b;
    case SCALAR_MUL:
        return a * b;
    case SCALAR_DIV:
        return a / b;
    case SCALAR_NEG:
        return -a;
    case SCALAR_ABS:
        return fabsl(a);
    case SCALAR_FLOOR:
        return floorl(a);
    default:
        assert_int_equal(op, SCALAR_SQRT);
        return sqrtl(a);
    }
}

static number apply(enum scalar_op op, enum dtype dtype, number a, number b, number c)
{
    switch (op) {
    case SCALAR_SELECT:
        return a ? b : c;
    case SCALAR_MAX:
        return a > b || isnan(a) ? a : b;
    case SCALAR_MIN:
        return a < b || isnan(a) ? a : b;
    case SCALAR_EQ:
        return a == b;
    case SCALAR_NE:
        return a != b;
    case SCALAR_LT:
        return a < b;
    case SCALAR_LE:
        return a <= b;
    default:
        if (dtype_is_float(dtype))
            return real_op(op, a, b);
        return wrap(dtype, integer_op(op, (int64_t)a, (int64_t)b, 8 * dtype_def(dtype)->size));
    }
}

static number combine(const struct prim *prim, number old, number update)
{
    if (prim->combine == COMBINE_REPLACE)
        return update;
    return apply(combine_op(prim->combine, prim->dtype), prim->dtype, old, update, 0);
}

static number convert(enum dtype dtype, number value)
{
    if (dtype == DTYPE_BOOL)
        return value != 0;
    return dtype_is_float(dtype) ? value : wrap(dtype, (int64_t)value);
}

/* A prim's sizes as numbers, with its elements. */
struct array {
    size_t rank, count;
    int64_t sizes[GRAPH_MAX_RANK];
    number *values;
};

static struct array measure(struct trial *trial, const struct prim *prim, number *values)
{
    struct array array = { prim->rank, trial_count(trial, prim_shape(prim)), .values = values };
    for (size_t d = 0; d < prim->rank; d++)
        array.sizes[d] = trial_size(trial, prim->shape[d]);
    return array;
}

static void locate(const struct array *array, size_t position, int64_t *point)
{
    for (size_t d = array->rank; d-- > 0; position /= array->sizes[d])
        point[d] = (int64_t)position % array->sizes[d];
}

/* Broadcasts along the dimensions of size 1. */
static number *element(const struct array *array, const int64_t *point)
{
    size_t position = 0;
    for (size_t d = 0; d < array->rank; d++)
        position = position * array->sizes[d] + (array->sizes[d] == 1 ? 0 : point[d]);
    return &array->values[position];
}

static number *indexed(const struct array *array, const struct array *indices, size_t position)
{
    int64_t point[GRAPH_MAX_RANK] = { 0 };
    for (size_t d = 0; d < array->rank; d++)
        point[d] = (int64_t)indices[d].values[position];
    return element(array, point);
}

static number moved(struct trial *trial, const struct prim *prim, const struct array *x,
                    const int64_t *point)
{
    int64_t from[GRAPH_MAX_RANK] = { 0 };
    for (size_t d = 0; d < x->rank; d++)
        from[prim->kind == PRIM_PERMUTE ? prim->order[d] : d] =
            point[prim->kind == PRIM_EXPAND ? d + prim->rank - x->rank : d];
    if (prim->kind == PRIM_WINDOWS)
        from[prim->dim] = from[prim->dim] * trial_size(trial, prim->step) +
                          point[x->rank] * trial_size(trial, prim->size);
    if (prim->kind == PRIM_SLICE)
        from[prim->dim] =
            trial_size(trial, prim->size) + from[prim->dim] * trial_size(trial, prim->step);
    for (; prim->kind == PRIM_CONCAT && from[prim->dim] >= x->sizes[prim->dim]; x++)
        from[prim->dim] -= x->sizes[prim->dim];
    return *element(x, from);
}

static number depthwise_sum(const struct prim *prim, const struct array *image,
                            const struct array *weights, const int64_t *point)
{
    number sum = 0;
    for (int64_t tap = 0; tap < weights->sizes[0] * weights->sizes[1]; tap++) {
        int64_t at[GRAPH_MAX_RANK] = { tap / weights->sizes[1], tap % weights->sizes[1],
                                       point[DIM_CHANNELS] };
        int64_t from[GRAPH_MAX_RANK] = { point[DIM_BATCH], point[DIM_CHANNELS] };
        bool inside = true;
        for (size_t d = DIM_ROWS; d < IMAGE_RANK; d++) {
            const struct sliding *sliding = &prim->sliding[d - DIM_ROWS];
            from[d] = point[d] * sliding->stride + at[d - DIM_ROWS] * sliding->dilation -
                      sliding->padding;
            inside &= from[d] >= 0 && from[d] < image->sizes[d];
        }
        sum += inside ? *element(image, from) * *element(weights, at) : 0;
    }
    return sum;
}

static number compute(struct trial *trial, const struct prim *prim, const struct array *x,
                      const struct array *result, size_t i)
{
    int64_t point[GRAPH_MAX_RANK] = { 0 };
    locate(result, i, point);
    switch (prim->kind) {
    case PRIM_INPUT:
    case PRIM_CONTRACT:
        return 0;
    case PRIM_CONSTANT:
        return dtype_is_float(prim->dtype) ? (number)prim->real : (number)prim->integer;
    case PRIM_SIZE:
        return convert(prim->dtype, trial_size(trial, prim->size));
    case PRIM_IOTA:
        return point[prim->dim];
    case PRIM_SCALAR:
        return apply(prim->op, prim->dtype, x[0].values[i],
                     prim->operand_count > 1 ? x[1].values[i] : 0,
                     prim->operand_count > 2 ? x[2].values[i] : 0);
    case PRIM_PERMUTE:
    case PRIM_EXPAND:
    case PRIM_SLICE:
    case PRIM_WINDOWS:
    case PRIM_CONCAT:
        return moved(trial, prim, x, point);
    case PRIM_DEPTHWISE:
        return depthwise_sum(prim, &x[0], &x[1], point);
    case PRIM_GATHER:
        return *indexed(x, x + 1, i);
    case PRIM_REDUCE:
    case PRIM_PARTIAL:
        return prim->combine == COMBINE_PROD;
    case PRIM_SCAN:
        if (point[__builtin_ctz(prim->dims)]-- > 0)
            return combine(prim, *element(result, point), x->values[i]);
        return x->values[i];
    default:
        return convert(prim->dtype, x->values[i]);
    }
}

/* Of a partial reduction, the first part takes every element. */
static void reduce(const struct prim *prim, const struct array *x, const struct array *result)
{
    bool extreme = prim->combine == COMBINE_MAX || prim->combine == COMBINE_MIN;
    for (size_t i = 0; extreme && x->count > 0 && i < result->count; i++) {
        int64_t point[GRAPH_MAX_RANK] = { 0 };
        locate(result, i, point);
        point[__builtin_ctz(prim->dims)] = 0;
        result->values[i] = *element(x, point);
    }
    for (size_t i = 0; i < x->count; i++) {
        int64_t point[GRAPH_MAX_RANK] = { 0 };
        locate(x, i, point);
        for (size_t d = 0; d < x->rank; d++)
            point[d] *= !(prim->dims >> d & 1);
        number *total = element(result, point);
        *total = combine(prim, *total, x->values[i]);
    }
}

number *trial_values(struct trial *trial, const struct prim *prim)
{
    number *values = g_hash_table_lookup(trial->values, prim);
    if (values)
        return values;
    g_autofree struct array *x = g_new0(struct array, prim->operand_count + 1);
    for (size_t i = 0; i < prim->operand_count; i++)
        x[i] = measure(trial, prim->operands[i], trial_values(trial, prim->operands[i]));

    /* Only sources lack operands; saying so spares the analyser a false trail. */
    g_assert(x->values || prim->kind == PRIM_INPUT || prim->kind == PRIM_CONSTANT ||
             prim->kind == PRIM_SIZE || prim->kind == PRIM_IOTA);

    struct array result = measure(trial, prim, NULL);
    result.values = arena_own(trial->graph->arena, g_new0(number, result.count + 1), g_free);
    for (size_t i = 0; i < result.count; i++)
        result.values[i] = compute(trial, prim, x, &result, i);
    if (prim->kind == PRIM_CONTRACT)
        trial_contract(trial, prim, result.values);
    if (prim->kind == PRIM_REDUCE || prim->kind == PRIM_PARTIAL)
        reduce(prim, x, &result);
    for (size_t i = 0; prim->kind == PRIM_SCATTER && i < x[1 + prim->rank].count; i++) {
        number *target = indexed(&result, x + 1, i);
        *target = combine(prim, *target, x[1 + prim->rank].values[i]);
    }
    g_hash_table_insert(trial->values, (gpointer)prim, result.values);
    return result.values;
}
