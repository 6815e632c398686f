/* The loop over work items, and the blocks that an item stands for. */
#include "daemon/graph/cpu/loops/choices.h"
#include "daemon/graph/cpu/writer.h"
#include "daemon/graph/fusion/index.h"

const char *block_start(struct writer *writer, size_t axis)
{
    if (writer->nest->blocks[axis] == WHOLE_AXIS)
        return "0";
    return format(writer, "%s_start", writer->loop_names[axis]);
}

const char *block_stop(struct writer *writer, size_t axis)
{
    if (writer->nest->blocks[axis] == WHOLE_AXIS)
        return size_code(writer, writer->nest->extents[axis]);
    return format(writer, "%s_stop", writer->loop_names[axis]);
}

axis_set write_item(struct writer *writer)
{
    const struct nest *nest = writer->nest;
    const struct size *total = nest_item_count(nest);
    const struct size *inner = size_constant(nest->body->sizes, 1);
    axis_set fixed = 0;
    for (size_t i = nest->outer_count; i-- > 0;) {
        size_t axis = nest->order[i];
        int64_t block = nest->blocks[axis];
        if (block == WHOLE_AXIS)
            continue;
        const char *number =
            size_is(inner, 1) ? "item" : format(writer, "item / %s", size_code(writer, inner));
        inner = size_mul(inner, nest_block_count(nest, axis));
        if (inner != total)
            number =
                format(writer, "%s %% %s", number, size_code(writer, nest_block_count(nest, axis)));
        if (block == 1) {
            write_line(writer, NULL, "const i64 %s = %s;", writer->axis_names[axis], number);
            fixed |= axis_bit(axis);
            continue;
        }
        const char *start = block_start(writer, axis);
        write_line(writer, NULL, "const i64 %s = %s * %d;", start, number, (int)block);
        write_line(writer, NULL, "const i64 %s = min_i64(%s + %d, %s);", block_stop(writer, axis),
                   start, (int)block, size_code(writer, nest->extents[axis]));
    }
    return fixed;
}

/* How many of the outermost loops every partial reduction keeps, if one inside them is reduced. */
static size_t batch_depth(const struct nest *nest)
{
    axis_set kept = nest->axes;
    const struct expr *expr;
    FOR_EACH_LIVE (expr, nest) {
        if (expr->kind == EXPR_PARTIAL)
            kept &= index_axes(expr->index);
    }
    for (size_t i = 0; i < nest->outer_count; i++)
        if (!(kept & axis_bit(nest->order[i])) && nest->blocks[nest->order[i]] != WHOLE_AXIS)
            return i;
    return 0;
}

/* A part takes a share of each batch: with whole batches, its running sums would grow long and lose
 * accuracy. The shares rotate, so that parts have equal work where a batch has few items. */
static void open_share_loop(struct writer *writer)
{
    const struct nest *nest = writer->nest;
    const struct size *counts[] = { size_constant(nest->body->sizes, 1),
                                    size_constant(nest->body->sizes, 1) };
    for (size_t i = 0, depth = batch_depth(nest); i < nest->outer_count; i++)
        counts[i >= depth] = size_mul(counts[i >= depth], nest_block_count(nest, nest->order[i]));
    const char *items = size_code(writer, counts[1]);
    const char *parts = size_code(writer, nest->parts);
    const char *share = "part";
    const char *first = "";
    if (!size_is(counts[0], 1)) {
        open_block(writer, format(writer, "for (i64 batch = 0; batch < %s; batch++)",
                                  size_code(writer, counts[0])));
        write_line(writer, NULL, "const i64 share = (part + batch) %% %s;", parts);
        share = "share";
        first = format(writer, "batch * %s + ", items);
    }
    write_line(writer, NULL, "const i64 last = %s(%s + 1) * %s / %s;", first, share, items, parts);
    open_block(writer, format(writer, "for (i64 item = %s%s * %s / %s; item < last; item++)", first,
                              share, items, parts));
}

/* With partial reductions, the caller's items are the parts, and each takes a share of ours. */
void open_item_loop(struct writer *writer)
{
    const struct nest *nest = writer->nest;
    if (!nest->parts) {
        open_block(writer, "for (i64 item = begin; item < end; item++)");
        return;
    }
    open_block(writer, "for (i64 part = begin; part < end; part++)");
    const struct expr *expr;
    FOR_EACH_LIVE (expr, nest) {
        if (expr->kind == EXPR_PARTIAL)
            clear_part(writer, expr);
    }
    open_share_loop(writer);
}
