/* The interpreter's contraction, in each of the layouts that prim/contract.h describes. */
#include "daemon/graph/prim/contract.h"
#include "tests/support/prims.h"

struct operand {
    const number *values;
    int64_t sizes[GRAPH_MAX_RANK];
    size_t rank, count;
};

static struct operand measure(struct trial *trial, const struct prim *prim, const number *values)
{
    struct operand operand = { values, .rank = prim->rank,
                               .count = trial_count(trial, prim_shape(prim)) };
    for (size_t d = 0; d < GRAPH_MAX_RANK; d++)
        operand.sizes[d] = d < prim->rank ? trial_size(trial, prim->shape[d]) : 1;
    return operand;
}

/* Zero outside it. */
static number element(const struct operand *operand, const int64_t *point)
{
    int64_t position = 0;
    for (size_t d = 0; d < operand->rank; d++) {
        if (point[d] < 0 || point[d] >= operand->sizes[d])
            return 0;
        position = position * operand->sizes[d] + point[d];
    }
    return operand->values[position];
}
#define AT(operand, ...) element(operand, (const int64_t[GRAPH_MAX_RANK]){ __VA_ARGS__ })

static number weight(const struct prim *prim, const struct operand *right,
                     const struct operand *scales, int64_t batch, int64_t row, int64_t column)
{
    const int64_t *sizes = right->sizes;
    if (contraction_has_panels(prim))
        return AT(right, batch, column / sizes[3], row / sizes[4], column % sizes[3],
                  row % sizes[4]);
    if (contraction_has_nibbles(prim)) {
        int byte = (int)AT(right, 0, column / sizes[3] / 2, row, column % sizes[3]);
        int level = column / sizes[3] % 2 ? byte >> 4 : byte & 15;
        int64_t group = row * scales->sizes[0] / sizes[2];
        return (level - 8) * AT(scales, group, column, 0) + AT(scales, group, column, 1);
    }
    if (!contraction_has_levels(prim))
        return AT(right, batch, row, column);
    int64_t position = (batch * sizes[2] + column) * sizes[1] + row;
    int64_t group = position * scales->sizes[0] / (int64_t)right->count;
    return (AT(right, batch, row, column) - AT(scales, group, 1)) * AT(scales, group, 0);
}

struct slide {
    int64_t taps, stride, dilation, padding;
};

void trial_contract(struct trial *trial, const struct prim *prim, number *sums)
{
    const struct contraction *contraction = prim->contraction;
    struct operand x[3], result = measure(trial, prim, sums);
    for (size_t i = 0; i < G_N_ELEMENTS(x); i++) {
        const struct prim *operand = prim->operands[MIN(i, prim->operand_count - 1)];
        x[i] = measure(trial, operand, trial_values(trial, operand));
    }
    struct slide slides[GRAPH_MAX_RANK];
    int64_t taps = 1, depth = x[0].sizes[contraction->column_dim];
    for (size_t d = 0; d < prim->rank; d++) {
        const struct window *window = &contraction->windows[d];
        slides[d] = !window->taps ? (struct slide){ 1, 1, 1, 0 }
                                  : (struct slide){ trial_size(trial, window->taps),
                                                    trial_size(trial, window->stride),
                                                    trial_size(trial, window->dilation),
                                                    trial_size(trial, window->padding) };
        taps *= slides[d].taps;
    }

    for (size_t i = 0; i < result.count; i++) {
        sums[i] = 0;
        for (int64_t tap = 0; tap < taps; tap++) {
            int64_t point[GRAPH_MAX_RANK] = { 0 }, rest = (int64_t)i, rest_of_tap = tap;
            for (size_t d = prim->rank; d-- > 0; rest /= result.sizes[d]) {
                point[d] = rest % result.sizes[d] * slides[d].stride - slides[d].padding +
                           rest_of_tap % slides[d].taps * slides[d].dilation;
                rest_of_tap /= slides[d].taps;
            }
            int64_t batch = point[contraction->batch_dim], column = point[contraction->column_dim];
            for (int64_t k = 0; k < depth; k++) {
                int64_t row = contraction->taps_inside ? k * taps + tap : tap * depth + k;
                point[contraction->column_dim] = k;
                sums[i] += element(x, point) * weight(prim, &x[1], &x[2], batch, row, column);
            }
        }
    }
}
