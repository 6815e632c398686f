/* The call that computes an item's depthwise sums into scratch memory, and the reading of them. */
#include "daemon/graph/cpu/loops/depthwise.h"

#include "daemon/graph/cpu/writer.h"

static const char *first_code(struct writer *writer, enum image_dim dim)
{
    size_t axis = depthwise_axis(writer->nest, dim);
    if (axis == NO_AXIS)
        return "0";
    return writer->nest->blocks[axis] == 1 ? writer->loop_names[axis] : block_start(writer, axis);
}

static const char *count_code(struct writer *writer, enum image_dim dim)
{
    size_t axis = depthwise_axis(writer->nest, dim);
    if (axis == NO_AXIS || writer->nest->blocks[axis] == 1)
        return "1";
    return format(writer, "%s - %s", block_stop(writer, axis), block_start(writer, axis));
}

static const char *position_code(struct writer *writer, enum image_dim dim)
{
    size_t axis = depthwise_axis(writer->nest, dim);
    if (axis == NO_AXIS)
        return "0";
    return format(writer, "(%s - %s)", writer->axis_names[axis], first_code(writer, dim));
}

/* How many positions an item has along a dimension, rounded up to a multiple. */
static int64_t room_along(const struct nest *nest, enum image_dim dim, int64_t multiple)
{
    size_t axis = depthwise_axis(nest, dim);
    int64_t block = axis == NO_AXIS                    ? 1
                    : nest->blocks[axis] == WHOLE_AXIS ? nest->extents[axis]->value
                                                       : nest->blocks[axis];
    return (block + multiple - 1) / multiple * multiple;
}

static int64_t column_pitch(const struct nest *nest)
{
    return room_along(nest, DIM_CHANNELS, MAX((int64_t)nest->lanes, depthwise_run(nest).lanes));
}

static int64_t row_pitch(const struct nest *nest)
{
    return column_pitch(nest) * room_along(nest, DIM_COLUMNS, depthwise_run(nest).columns);
}

/* At the item's first channel. */
static const char *address_code(struct writer *writer, const struct expr *address)
{
    const char **channel = &writer->axis_names[writer->nest->vector_axis];
    const char *name = *channel;
    *channel = first_code(writer, DIM_CHANNELS);
    const struct pointer *pointer = pointer_for(writer, address);
    const char *offset = index_code(writer, address->index, pointer->shift);
    *channel = name;
    return format(writer, "&%s[%s]", pointer->name, offset);
}

static const char *side_code(struct writer *writer, enum image_dim dim, int64_t pitch)
{
    const struct prim *prim = writer->nest->depthwise->prim;
    const struct prim *image = prim->operands[0];
    const struct sliding *sliding = &prim->sliding[dim - DIM_ROWS];
    const char *size = size_code(writer, image->shape[dim]);
    const char *pace = size_code(writer, image->layout.strides[dim]);
    return format(writer,
                  "{ .size = %s, .pace = %s, .start = %s * %" G_GINT64_FORMAT " - %" G_GINT64_FORMAT
                  ", .stride = %" G_GINT64_FORMAT ", .dilation = %" G_GINT64_FORMAT
                  ", .taps = %s, .count = %s, .pitch = %" G_GINT64_FORMAT " }",
                  size, pace, first_code(writer, dim), sliding->stride, sliding->padding,
                  sliding->stride, sliding->dilation,
                  size_code(writer, prim->operands[1]->shape[dim - DIM_ROWS]),
                  count_code(writer, dim), pitch);
}

/* The routine tests only those columns, at either end of what a run reads, that may lie outside. */
static const char *routine_name(struct writer *writer)
{
    const struct prim *prim = writer->nest->depthwise->prim;
    const struct prim *image = prim->operands[0];
    const struct sliding *across = &prim->sliding[1];
    struct run run = depthwise_run(writer->nest);
    int64_t span = (run.columns - 1) * across->stride + run.taps;
    const struct size *runs =
        size_ceildiv(prim->shape[DIM_COLUMNS], size_constant(prim->shape[0]->pool, run.columns));
    const struct size *last_start =
        size_mul_int(size_add_int(size_mul_int(runs, run.columns), -1), across->stride);
    const struct size *reach =
        size_mul_int(size_add_int(prim->operands[1]->shape[1], -1), across->dilation);
    const struct size *beyond = size_sub(
        size_add_int(size_add(last_start, reach), 1 - across->padding), image->shape[DIM_COLUMNS]);

    int trailing = (int)CLAMP(beyond->high, 0, span);
    int leading = (int)CLAMP(across->padding, 0, span - trailing);
    return format(writer, "depthwise_%s_%d_%d_%d_%d_%d_%sx%d", dtype_def(image->dtype)->name,
                  (int)run.columns, (int)run.taps, (int)across->stride, leading, trailing,
                  dtype_def(prim->dtype)->name, (int)run.lanes);
}

void write_depthwise(struct writer *writer)
{
    const struct nest *nest = writer->nest;
    const struct expr *expr = nest->depthwise;
    int64_t bytes = room_along(nest, DIM_ROWS, 1) * row_pitch(nest) * dtype_def(expr->type)->size;
    const char *sums = writer->stashes[expr->id] =
        reserve_scratch(writer, "sums", element_name(writer, expr->type, false),
                        size_constant(nest->body->sizes, bytes));
    write_line(writer, expr, "const image_side_i64 down = %s;",
               side_code(writer, DIM_ROWS, row_pitch(nest)));
    write_line(writer, expr, "const image_side_i64 across = %s;",
               side_code(writer, DIM_COLUMNS, column_pitch(nest)));
    const char *image = address_code(writer, expr->operands[0]);
    const char *weights = address_code(writer, expr->operands[1]);
    write_line(writer, expr, "%s(%s, %s, %s, %s, %s, &down, &across);", routine_name(writer), sums,
               image, weights, size_code(writer, expr->prim->shape[DIM_CHANNELS]),
               count_code(writer, DIM_CHANNELS));
}

const char *depthwise_code(struct writer *writer)
{
    const struct nest *nest = writer->nest;
    return format(
        writer, "load_%s(&%s[%s * %" G_GINT64_FORMAT " + %s * %" G_GINT64_FORMAT " + %s])",
        element_name(writer, nest->depthwise->type, true), writer->stashes[nest->depthwise->id],
        position_code(writer, DIM_ROWS), row_pitch(nest), position_code(writer, DIM_COLUMNS),
        column_pitch(nest), position_code(writer, DIM_CHANNELS));
}
