/* Random programs of primitives. A floating value that some order of evaluation might round is
 * thrown away, so results can be compared exactly. */
#include <math.h>

#include "daemon/graph/prim/depthwise.h"
#include "shared/scope.h"
#include "tests/support/prims.h"

enum {
    MAX_RANK = 4,
    MAX_ELEMENTS = 40000,
    RECENT = 6,
};

struct maker {
    struct trial *trial;
    struct program *program;
    GRand *rand;
    GPtrArray *values;
    GPtrArray *inputs;
    const struct size *symbols[3];
};

static size_t below(struct maker *maker, size_t limit)
{
    return g_rand_int_range(maker->rand, 0, (int)limit);
}

#define ONE_OF(maker, ...) \
    ((const int[]){ __VA_ARGS__ })[below(maker, COUNT_OF(((const int[]){ __VA_ARGS__ })))]

static const struct size *constant(struct maker *maker, int64_t value)
{
    return size_constant(maker->trial->graph->sizes, value);
}

static enum dtype any_dtype(struct maker *maker)
{
    return ONE_OF(maker, DTYPE_F32, DTYPE_F32, DTYPE_F32, DTYPE_F32, DTYPE_F64, DTYPE_BF16,
                  DTYPE_F16, DTYPE_I64, DTYPE_I32, DTYPE_I32, DTYPE_I16, DTYPE_I8, DTYPE_U8,
                  DTYPE_BOOL);
}

static void any_order(struct maker *maker, size_t rank, size_t *order)
{
    for (size_t d = 0; d < rank; d++) {
        size_t other = below(maker, d + 1);
        order[d] = other == d ? d : order[other];
        order[other] = d;
    }
}

static struct prim *filled_input(struct maker *maker, enum dtype dtype, struct shape shape, int low,
                                 int high)
{
    size_t order[GRAPH_MAX_RANK];
    const struct size *strides[GRAPH_MAX_RANK];
    const struct size *stride = constant(maker, below(maker, 8) ? 1 : 2);
    any_order(maker, shape.rank, order);
    for (size_t d = 0; d < shape.rank; d++) {
        strides[order[d]] = stride;
        stride = size_add_int(size_mul(stride, shape.sizes[order[d]]), !below(maker, 4));
    }
    struct prim *input = trial_input(maker->trial, dtype, shape, below(maker, 3) ? NULL : strides);
    number *values = trial_values(maker->trial, input);
    for (size_t i = trial_count(maker->trial, shape); i-- > 0;)
        values[i] = low + (int)below(maker, high - low + 1);
    return input;
}

static struct prim *new_input(struct maker *maker, enum dtype dtype, struct shape shape)
{
    bool is_unsigned = dtype == DTYPE_U8 || dtype == DTYPE_BOOL;
    struct prim *input =
        filled_input(maker, dtype, shape, is_unsigned ? 0 : -3, dtype == DTYPE_BOOL ? 1 : 3);
    g_ptr_array_add(maker->inputs, input);
    return input;
}

static struct prim *fresh(struct maker *maker, struct prim *unused)
{
    (void)unused;
    const struct size *sizes[MAX_RANK];
    struct shape shape = { 0, sizes };
    for (size_t rank = ONE_OF(maker, 1, 2, 2, 2, 3, 3, 4); shape.rank < rank; shape.rank++) {
        sizes[shape.rank] =
            below(maker, 5)
                ? constant(maker, ONE_OF(maker, 1, 2, 3, 4, 6, 8, 16, 17, 32, 48, 130, 2100))
                : maker->symbols[below(maker, COUNT_OF(maker->symbols))];
        if (trial_count(maker->trial, (struct shape){ shape.rank + 1, sizes }) > MAX_ELEMENTS / 2)
            break;
    }
    return new_input(maker, any_dtype(maker), shape);
}

static number magnitude(struct maker *maker, const struct prim *value)
{
    const number *values = trial_values(maker->trial, value);
    number largest = 0;
    for (size_t i = trial_count(maker->trial, prim_shape(value)); i-- > 0;)
        largest = fmaxl(largest, fabsl(values[i]));
    return largest;
}

static struct prim *cast_to(struct maker *maker, struct prim *value, enum dtype dtype)
{
    struct program *program = maker->program;
    if (dtype_is_float(dtype) && magnitude(maker, value) > 100) {
        value = prim_cast(program, value, DTYPE_I32);
        value = prim_scalar(program, SCALAR_AND, value,
                            prim_integer(program, DTYPE_I32, prim_shape(value), 7), NULL);
    }
    return prim_cast(program, value, dtype);
}

static struct prim *cast(struct maker *maker, struct prim *x)
{
    return cast_to(maker, x, any_dtype(maker));
}

static bool broadcasts_to(const struct prim *value, struct shape shape)
{
    for (size_t d = 1; d <= value->rank && value->rank <= shape.rank; d++)
        if (value->shape[value->rank - d] != shape.sizes[shape.rank - d] &&
            !size_is(value->shape[value->rank - d], 1))
            return false;
    return value->rank <= shape.rank;
}

/* Mostly an earlier value, so that values are shared. */
static struct prim *partner(struct maker *maker, enum dtype dtype, struct shape shape)
{
    for (size_t i = maker->values->len; i-- > 0;) {
        struct prim *other = maker->values->pdata[i];
        if (broadcasts_to(other, shape) && below(maker, 3) == 0)
            return prim_expand(maker->program, cast_to(maker, other, dtype), shape);
    }
    if (below(maker, 3) == 0)
        return prim_integer(maker->program, dtype, shape, (int64_t)below(maker, 4));
    if (shape.rank > 0 && below(maker, 4) == 0)
        return cast_to(maker, prim_iota(maker->program, shape, below(maker, shape.rank)), dtype);
    size_t dropped = below(maker, 2) ? 0 : below(maker, shape.rank + 1);
    struct shape small = { shape.rank - dropped, dropped ? shape.sizes + dropped : shape.sizes };
    return prim_expand(maker->program, new_input(maker, dtype, small), shape);
}

static struct prim *arithmetic(struct maker *maker, struct prim *x)
{
    enum scalar_op op = ONE_OF(maker, SCALAR_ADD, SCALAR_ADD, SCALAR_SUB, SCALAR_MUL, SCALAR_MAX,
                               SCALAR_MIN, SCALAR_NEG, SCALAR_ABS, SCALAR_LT, SCALAR_EQ);
    struct prim *y = scalar_def(op)->arity > 1 ? partner(maker, x->dtype, prim_shape(x)) : NULL;
    return prim_scalar(maker->program, op, x, y, NULL);
}

static struct prim *choice(struct maker *maker, struct prim *x)
{
    struct prim *condition = partner(maker, DTYPE_BOOL, prim_shape(x));
    return prim_scalar(maker->program, SCALAR_SELECT, condition, x,
                       partner(maker, x->dtype, prim_shape(x)));
}

/* Too dear to compute twice. */
static struct prim *costly(struct maker *maker, struct prim *x)
{
    struct program *program = maker->program;
    if (x->dtype == DTYPE_BOOL)
        return prim_scalar(program, SCALAR_NOT, x, NULL, NULL);
    if (dtype_is_float(x->dtype)) {
        x = prim_scalar(program, SCALAR_ABS, x, NULL, NULL);
        x = prim_scalar(program, SCALAR_SQRT, x, NULL, NULL);
        return prim_scalar(program, SCALAR_FLOOR, x, NULL, NULL);
    }
    enum scalar_op op =
        ONE_OF(maker, SCALAR_DIV, SCALAR_FMOD, SCALAR_SHIFT_LEFT, SCALAR_SHIFT_RIGHT);
    struct prim *odd = prim_scalar(program, SCALAR_OR, partner(maker, x->dtype, prim_shape(x)),
                                   prim_integer(program, x->dtype, prim_shape(x), 1), NULL);
    return prim_scalar(program, op, x, odd, NULL);
}

static struct prim *permute(struct maker *maker, struct prim *x)
{
    size_t order[GRAPH_MAX_RANK];
    any_order(maker, x->rank, order);
    return prim_permute(maker->program, x, order);
}

static struct prim *reshape(struct maker *maker, struct prim *x)
{
    const struct size *sizes[MAX_RANK];
    const struct size *rest = prim_numel(maker->program, x);
    size_t rank = 1 + below(maker, 3);
    for (size_t d = rank; d-- > 1;) {
        const struct size *size = x->rank && below(maker, 2) ? x->shape[below(maker, x->rank)]
                                                             : constant(maker, 2 + below(maker, 3));
        const struct size *quotient = size_divide_exactly(rest, size);
        sizes[d] = quotient ? size : constant(maker, 1);
        rest = quotient ? quotient : rest;
    }
    sizes[0] = rest;
    return prim_reshape(maker->program, x, (struct shape){ rank, sizes });
}

static struct prim *slice_along(struct maker *maker, struct prim *x, size_t dim)
{
    const struct size *size = x->shape[dim];
    int step = ONE_OF(maker, 1, 1, 1, 1, -1, 2, 3, 7);
    const struct size *start =
        below(maker, 2) ? constant(maker, 0) : size_floordiv(size, constant(maker, 2));
    const struct size *length = size_ceildiv(size_sub(size, start), constant(maker, abs(step)));
    if (step > 0 && below(maker, 2))
        length = size_ceildiv(length, constant(maker, 2));
    return prim_slice(maker->program, x, dim, step < 0 ? size_add_int(size, -1) : start,
                      constant(maker, step), length);
}

static struct prim *slice(struct maker *maker, struct prim *x)
{
    return slice_along(maker, x, below(maker, x->rank));
}

static struct prim *concatenate(struct maker *maker, struct prim *x)
{
    size_t dim = below(maker, x->rank);
    if (below(maker, 3) == 0)
        return prim_pad(maker->program, x, dim, constant(maker, ONE_OF(maker, 0, 1, 16)),
                        constant(maker, ONE_OF(maker, 0, 3, 16)),
                        partner(maker, x->dtype, (struct shape){ 0 }));
    struct prim *pieces[5];
    size_t count = ONE_OF(maker, 2, 2, 2, 3, 5);
    for (size_t i = 0; i < count; i++)
        pieces[i] = slice_along(maker, i ? partner(maker, x->dtype, prim_shape(x)) : x, dim);
    return prim_concat(maker->program, pieces, count, dim);
}

static bool has_elements(struct maker *maker, const struct prim *x)
{
    return trial_count(maker->trial, prim_shape(x)) > 0;
}

static enum combine any_combine(struct maker *maker, const struct prim *x)
{
    bool floating = dtype_is_float(x->dtype);
    enum combine combine = ONE_OF(maker, COMBINE_SUM, COMBINE_SUM, COMBINE_MAX, COMBINE_MIN,
                                  floating ? COMBINE_SUM : COMBINE_PROD);
    number total = magnitude(maker, x) * trial_count(maker->trial, prim_shape(x));
    if (!has_elements(maker, x))
        return COMBINE_SUM;
    return floating && total > 0x1p24 ? COMBINE_MAX : combine;
}

static struct prim *reduce(struct maker *maker, struct prim *x)
{
    uint32_t dims = below(maker, 2) ? 1U << (x->rank - 1) : 1 + below(maker, (1U << x->rank) - 1);
    return prim_reduce(maker->program, x, any_combine(maker, x), dims);
}

/* As pooling does. */
static struct prim *pool(struct maker *maker, struct prim *x)
{
    size_t dim = below(maker, x->rank);
    int length = ONE_OF(maker, 2, 3), step = ONE_OF(maker, 1, 2, 3), dilation = ONE_OF(maker, 1, 2);
    const struct size *count = size_ceildiv(x->shape[dim], constant(maker, step));
    x = prim_pad(maker->program, x, dim, constant(maker, dilation),
                 constant(maker, (int64_t)(length - 2) * dilation),
                 partner(maker, x->dtype, (struct shape){ 0 }));
    x = prim_windows(maker->program, x, dim, count, constant(maker, step), constant(maker, length),
                     constant(maker, dilation));
    x = prim_reduce(maker->program, x, any_combine(maker, x), 1U << (x->rank - 1));
    return prim_reshape(maker->program, x, (struct shape){ x->rank - 1, x->shape });
}

static struct prim *convolve(struct maker *maker, struct prim *x)
{
    enum dtype dtype = dtype_is_float(x->dtype) ? x->dtype : DTYPE_F32;
    const struct size *sizes[] = { constant(maker, ONE_OF(maker, 1, 2)),
                                   constant(maker, ONE_OF(maker, 4, 9, 16, 35, 270)),
                                   constant(maker, ONE_OF(maker, 1, 4)),
                                   below(maker, 2) ? maker->symbols[0] : constant(maker, 15) };
    bool is_image = x->rank == IMAGE_RANK && size_is_constant(x->shape[DIM_CHANNELS]) &&
                    x->shape[DIM_CHANNELS]->value >= FEWEST_DEPTHWISE_CHANNELS;
    x = is_image ? cast_to(maker, x, dtype)
                 : partner(maker, dtype, (struct shape){ IMAGE_RANK, sizes });

    struct sliding sliding[2];
    const struct size *counts[2], *taps[] = { NULL, NULL, x->shape[DIM_CHANNELS] };
    for (size_t d = 0; d < 2; d++) {
        sliding[d].stride = ONE_OF(maker, 1, 1, 2, 4);
        sliding[d].dilation = ONE_OF(maker, 1, 1, 2);
        sliding[d].padding = ONE_OF(maker, -1, 0, 1, 3);
        taps[d] = constant(maker, ONE_OF(maker, 1, 3, 3, 8));
        counts[d] = size_ceildiv(x->shape[DIM_ROWS + d], constant(maker, sliding[d].stride));
    }
    struct prim *weights =
        partner(maker, dtype == DTYPE_F64 ? dtype : DTYPE_F32, (struct shape){ 3, taps });
    return prim_depthwise(maker->program, x, weights, sliding, counts);
}

/* As a norm or a softmax does. */
static struct prim *normalise(struct maker *maker, struct prim *x)
{
    x = cast_to(maker, x, dtype_is_half(x->dtype) ? DTYPE_F32 : x->dtype);
    struct prim *row = prim_expand(maker->program, reduce(maker, x), prim_shape(x));
    return prim_scalar(maker->program, SCALAR_SUB, x, row, NULL);
}

static struct prim *search_or_scan(struct maker *maker, struct prim *x)
{
    size_t dim = below(maker, x->rank);
    if (has_elements(maker, x) && below(maker, 2))
        return prim_arg_reduce(maker->program, x, ONE_OF(maker, COMBINE_MAX, COMBINE_MIN), dim);
    return prim_scan(maker->program, x, any_combine(maker, x), dim);
}

static struct prim *use_indices(struct maker *maker, struct prim *x, bool gathers)
{
    size_t dim = below(maker, x->rank);
    int size = (int)trial_size(maker->trial, x->shape[dim]);
    if (size == 0)
        return x;
    const struct size *sizes[GRAPH_MAX_RANK];
    const struct size *index_sizes[GRAPH_MAX_RANK];
    bool whole_rows = below(maker, 2);
    for (size_t d = 0; d < x->rank; d++) {
        sizes[d] = d == dim ? constant(maker, ONE_OF(maker, 1, 1, 5, 20)) : x->shape[d];
        index_sizes[d] = d == dim || !whole_rows ? sizes[d] : constant(maker, 1);
    }
    struct shape shape = { x->rank, sizes };
    struct prim *indices[GRAPH_MAX_RANK];
    for (size_t d = 0; d < x->rank; d++)
        indices[d] = prim_iota(maker->program, shape, d);
    struct prim *index =
        filled_input(maker, DTYPE_I64, (struct shape){ x->rank, index_sizes }, -size, size - 1);
    indices[dim] = prim_expand(maker->program, index, shape);
    if (gathers)
        return prim_gather(maker->program, x, indices, true);

    struct prim *updates = partner(maker, x->dtype, shape);
    struct prim *base =
        below(maker, 3) ? x : prim_integer(maker->program, x->dtype, prim_shape(x), 1);
    enum combine combine = dtype_is_half(x->dtype) ? COMBINE_MAX : COMBINE_SUM;
    return prim_scatter(maker->program, base, indices, updates,
                        below(maker, 2) ? COMBINE_REPLACE : combine, true);
}

static struct prim *gather_or_scatter(struct maker *maker, struct prim *x)
{
    return use_indices(maker, x, below(maker, 2));
}

/* Replaces the first, middle or last third along a dimension, perhaps only in part. */
static struct prim *assign(struct maker *maker, struct prim *x)
{
    size_t dim = below(maker, x->rank);
    const struct size *third = size_floordiv(x->shape[dim], constant(maker, 3));
    struct prim *pieces[3];
    for (int i = 0; i < 3; i++) {
        const struct size *start = size_mul_int(third, i);
        pieces[i] = prim_slice(maker->program, x, dim, start, constant(maker, 1),
                               i < 2 ? third : size_sub(x->shape[dim], start));
    }
    struct prim **piece = &pieces[below(maker, 3)];
    if (piece == &pieces[1] && below(maker, 3) == 0)
        *piece = below(maker, 2) ? pieces[0] : costly(maker, pieces[0]);
    else if (below(maker, 3) == 0)
        *piece = below(maker, 2) ? assign(maker, *piece) : costly(maker, *piece);
    else
        *piece = partner(maker, x->dtype, prim_shape(*piece));
    return prim_concat(maker->program, pieces, 3, dim);
}

/* As a cache is: several times, and read in between. */
static struct prim *update_input(struct maker *maker, struct prim *like)
{
    struct prim *input = new_input(maker, like->dtype, prim_shape(like));
    g_ptr_array_remove(maker->inputs, input);
    struct prim *x = input;
    for (size_t updates = 1 + below(maker, 3); updates > 0; updates--) {
        if (below(maker, 3) == 0)
            trial_output(maker->trial, below(maker, 4) ? costly(maker, x) : x);
        if (below(maker, 8) == 0)
            g_ptr_array_add(maker->values, x);
        x = below(maker, 3) ? assign(maker, x) : use_indices(maker, x, false);
    }
    if (below(maker, 4))
        prim_write_back(maker->program, input, x);
    return x;
}

static bool is_usable(struct maker *maker, const struct prim *value)
{
    if (trial_count(maker->trial, prim_shape(value)) > MAX_ELEMENTS)
        return false;
    return !dtype_is_float(value->dtype) ||
           magnitude(maker, value) <= (dtype_is_half(value->dtype) ? 200 : 4000);
}

static void add_operation(struct maker *maker)
{
    static struct prim *(*const operations[])(struct maker *, struct prim *) = {
        fresh,     cast,           arithmetic,        arithmetic, arithmetic,   choice, costly,
        costly,    permute,        reshape,           slice,      concatenate,  reduce, normalise,
        normalise, search_or_scan, gather_or_scatter, assign,     update_input, pool,   convolve,
    };
    size_t count = maker->values->len;
    struct prim *x =
        count ? maker->values->pdata[count - 1 - below(maker, MIN(count, RECENT))] : NULL;
    struct prim *value = x && x->rank > 0 ? operations[below(maker, COUNT_OF(operations))](maker, x)
                                          : fresh(maker, x);
    if (!is_usable(maker, value))
        return;
    g_ptr_array_add(maker->values, value);
    if (below(maker, 4) == 0)
        trial_output(maker->trial, value);
}

void trial_randomise(struct trial *trial, uint32_t seed, size_t operations)
{
    g_autoptr(GRand) rand = g_rand_new_with_seed(seed);
    g_autoptr(GPtrArray) values = g_ptr_array_new();
    g_autoptr(GPtrArray) inputs = g_ptr_array_new();
    struct maker maker = { trial, trial->program, rand, values, .inputs = inputs };
    for (size_t i = 0; i < COUNT_OF(maker.symbols); i++)
        maker.symbols[i] = trial_symbol(trial, ONE_OF(&maker, 0, 1, 5, 16, 19, 37, 70));

    uint32_t region = 0;
    for (size_t i = 0; i < operations; i++) {
        region += below(&maker, 40) == 0;
        trial_node(trial, "test.op.default", region);
        add_operation(&maker);
    }
    trial_output(trial, values->pdata[values->len - 1]);
    for (size_t i = inputs->len; i-- > 0;) {
        struct prim *input = inputs->pdata[i];
        if (below(&maker, 4) == 0)
            prim_write_back(trial->program, input,
                            partner(&maker, input->dtype, prim_shape(input)));
    }
}
