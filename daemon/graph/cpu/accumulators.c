/*
 * Accumulators hold one running result for each lane. A long sum of floats is moved into a double
 * every few steps, which keeps its error near that of a short one at almost no cost.
 */
#include <math.h>

#include "daemon/graph/cpu/loops/choices.h"
#include "daemon/graph/cpu/writer.h"
#include "daemon/graph/fusion/index.h"

enum {
    LONG_SUM = 2 * STEPS_BETWEEN_CARRIES
};

/* For a narrow integer, `element` bounds the extremes. */
static const char *identity_code(struct writer *writer, const struct expr *expr, enum dtype element)
{
    struct expr identity = { .integer = expr->op == SCALAR_MUL || expr->op == SCALAR_AND };
    bool extreme = expr->op == SCALAR_MAX || expr->op == SCALAR_MIN;
    if (dtype_is_float(expr->type)) {
        bool rises = expr->op == SCALAR_MAX || expr->op == SCALAR_LOGADDEXP;
        identity.real = rises ? -INFINITY : extreme ? INFINITY : (double)identity.integer;
    } else if (extreme) {
        int64_t highest = INT64_MAX >> (64 - 8 * dtype_def(element)->size);
        if (element == DTYPE_U8)
            identity.integer = expr->op == SCALAR_MAX ? 0 : UINT8_MAX;
        else
            identity.integer = expr->op == SCALAR_MAX ? ~highest : highest;
    }
    return constant_code(writer, expr->type, &identity);
}

static bool has_vectors(const struct writer *writer)
{
    return writer->nest->lanes > 1;
}

static const char *initial_code(struct writer *writer, const struct expr *expr)
{
    const char *identity = identity_code(writer, expr, expr->type);
    if (!has_vectors(writer))
        return identity;
    return format(writer, "splat_%s(%s)", type_name(writer, expr->type, true), identity);
}

bool is_long_sum(const struct writer *writer, const struct expr *expr, axis_set axes)
{
    const struct nest *nest = writer->nest;
    if (expr->kind == EXPR_SCAN || expr->op != SCALAR_ADD || !dtype_is_float(expr->type))
        return false;
    const struct size *steps = size_constant(nest->body->sizes, 1);
    for (size_t axis = 0; axis < MAX_AXES; axis++)
        if (axes & axis_bit(axis))
            steps = size_mul(steps, nest_trip_count(nest, axis));
    return steps->high > LONG_SUM;
}

/* Whether all the lanes belong to one result. */
static bool folds_lanes(const struct writer *writer, const struct expr *expr)
{
    axis_set vector = axis_bit(writer->nest->vector_axis);
    if (expr->kind == EXPR_PARTIAL)
        return vector & ~index_axes(expr->index);
    return vector & writer->nest->reduced;
}

static const char *accumulator(struct writer *writer, const struct expr *expr)
{
    if (!writer->stashes[expr->id])
        writer->stashes[expr->id] = new_name(writer, "running");
    return writer->stashes[expr->id];
}

/* A sum along a row alternates between two accumulators, so that an addition need not wait for the
 * one before it. Unrolling takes the swap away. */
static bool alternates(const struct writer *writer, const struct expr *expr)
{
    return expr->kind == EXPR_REDUCE && expr->op == SCALAR_ADD && dtype_is_float(expr->type) &&
           folds_lanes(writer, expr) &&
           unroll_count(writer->nest, role_of(writer, expr)->stage - 1) == UNROLLED_STEPS;
}

static void join_accumulators(struct writer *writer, const struct expr *expr)
{
    const char *name = accumulator(writer, expr);
    if (!alternates(writer, expr))
        return;
    write_line(writer, expr, "%s += %s_next;", name, name);
    write_line(writer, expr, "%s_next = %s;", name, initial_code(writer, expr));
}

void start_accumulator(struct writer *writer, const struct expr *expr, axis_set axes)
{
    const char *name = accumulator(writer, expr);
    write_line(writer, expr, "%s %s = %s;", type_name(writer, expr->type, has_vectors(writer)),
               name, initial_code(writer, expr));
    if (alternates(writer, expr))
        write_line(writer, expr, "%s %s_next = %s;", type_name(writer, expr->type, true), name,
                   name);
    if (!is_long_sum(writer, expr, axes))
        return;
    write_line(writer, expr, "%s %s_total = { 0 };",
               type_name(writer, DTYPE_F64, has_vectors(writer)), name);
    write_line(writer, expr, "u32 %s_steps = 0;", name);
}

/* Lanes past the end must not count, where they would be folded into the result. */
static const char *contribution_code(struct writer *writer, const struct expr *expr)
{
    const char *value = operand_code(writer, expr->operands[0], has_vectors(writer));
    const char *tail = folds_lanes(writer, expr) ? tail_mask_code(writer) : NULL;
    if (!tail)
        return value;
    return format(writer, "select_%s(%s, %s, %s)", type_name(writer, expr->type, true), tail, value,
                  initial_code(writer, expr));
}

static void write_result(struct writer *writer, const struct expr *expr, const char *value)
{
    bool vector = has_vectors(writer) && !folds_lanes(writer, expr);
    if (folds_lanes(writer, expr))
        value = format(writer, "fold_%s_%s(%s)", scalar_def(expr->op)->name,
                       type_name(writer, expr->type, true), value);
    if (expr->kind == EXPR_PARTIAL) {
        write_update(writer, expr, value, vector);
        return;
    }
    writer->names[expr->id] = new_name(writer, "reduced");
    write_line(writer, expr, "const %s %s = %s;", type_name(writer, expr->type, vector),
               writer->names[expr->id], value);
}

void update_part(struct writer *writer, const struct expr *partial)
{
    write_result(writer, partial, contribution_code(writer, partial));
}

void accumulate(struct writer *writer, const struct expr *expr)
{
    const char *name = accumulator(writer, expr);
    const char *value = contribution_code(writer, expr);
    const char *result = apply_code(writer, expr->op, expr->type, has_vectors(writer), name, value);
    if (!alternates(writer, expr)) {
        write_line(writer, expr, "%s = %s;", name, result);
        return;
    }
    write_line(writer, expr, "const %s %s_last = %s;", type_name(writer, expr->type, true), name,
               result);
    write_line(writer, expr, "%s = %s_next;", name, name);
    write_line(writer, expr, "%s_next = %s_last;", name, name);
}

void carry_sum(struct writer *writer, const struct expr *expr, const char *steps)
{
    const char *name = accumulator(writer, expr);
    open_block(writer,
               format(writer, "if ((%s_steps += %s) >= %d)", name, steps, STEPS_BETWEEN_CARRIES));
    join_accumulators(writer, expr);
    write_line(writer, expr, "%s_total += to_%s(%s);", name,
               type_name(writer, DTYPE_F64, has_vectors(writer)), name);
    write_line(writer, expr, "%s = %s;", name, initial_code(writer, expr));
    write_line(writer, expr, "%s_steps = 0;", name);
    close_block(writer);
}

void finish_accumulator(struct writer *writer, const struct expr *expr, axis_set axes)
{
    const char *name = accumulator(writer, expr);
    join_accumulators(writer, expr);
    if (is_long_sum(writer, expr, axes))
        write_line(writer, expr, "%s += to_%s(%s_total);", name,
                   type_name(writer, expr->type, has_vectors(writer)), name);
    write_result(writer, expr, name);
}

void clear_part(struct writer *writer, const struct expr *partial)
{
    const char *length = size_code(writer, partial->prim->layout.strides[partial->prim->dim]);
    const char *identity = identity_code(writer, partial, partial->element);
    const char *pointer = pointer_for(writer, partial)->name;
    write_line(writer, partial, "fill_%s(&%s[part * %s], %s, %s);",
               element_name(writer, partial->element, has_vectors(writer)), pointer, length,
               pack_code(writer, identity, partial->element, false), length);
}
