#include "daemon/graph/cpu/product.h"

#include "daemon/graph/cpu/loops/choices.h"
#include "daemon/graph/cpu/loops/grid.h"
#include "daemon/graph/fusion/index.h"
#include "daemon/graph/prim/contract.h"

/* What the routines take along the depth at once, with the rows that packing may overrun. */
enum {
    CHUNK_WORDS = 384,
    SPARE_WORDS = 16,
};

static const char *routine_type(struct writer *writer, enum dtype sums)
{
    const struct dtype_def *def = dtype_def(sums);
    return format(writer, "%sx%zu", def->name, writer->nest->vector_bytes / def->size);
}

static const char *form_of(struct writer *writer, const struct prim *product)
{
    size_t factors = factors_in_word(product->dtype, product->operands[0]->dtype);
    const char *word = factors == 2 ? "pairs" : "quads";
    if (contraction_has_levels(product))
        return format(writer, "levels%s",
                      factors > 1 ? word : dtype_def(product->contraction->weight_type)->name);
    if (factors > 1)
        return factors == 2 && product->operands[1]->dtype == DTYPE_I8 ? "i8pairs" : word;
    return dtype_def(product->operands[product->operand_count - 1]->dtype)->name;
}

static const char *routine_name(struct writer *writer, const struct prim *product)
{
    if (product->contraction->transformed)
        return format(writer, "convolve_block_%s", routine_type(writer, product->dtype));
    const struct grid *grid = writer->nest->grid;
    bool nibbles = contraction_has_nibbles(product);
    const char *end =
        format(writer, "%s_%s", form_of(writer, product), routine_type(writer, product->dtype));
    const char *many = format(writer, "multiply_%s_%s", nibbles ? "nibbles" : "block", end);
    const char *few = format(writer, "%s_%s",
                             nibbles            ? "add_nibbles"
                             : grid->takes_dots ? "take_dots"
                                                : "add_rows",
                             end);
    if (size_is_constant(grid->has_few_rows))
        return grid->has_few_rows->value ? few : many;
    return format(writer, "(%s ? %s : %s)", size_code(writer, grid->has_few_rows), few, many);
}

struct field {
    const char *name;
    const struct size *value;
};

static void write_fields(struct writer *writer, const struct field *fields)
{
    g_autoptr(GString) text = g_string_new(NULL);
    for (; fields->name; fields++)
        g_string_append_printf(text, " .%s = %s,", fields->name,
                               passed_code(writer, fields->value));
    write_line(writer, NULL, "   %s", text->str);
}
#define WRITE_FIELDS(writer, ...) write_fields(writer, (const struct field[]){ __VA_ARGS__, { 0 } })

/* A dimension of the rows, as the routines know it. */
struct row_window {
    const struct size *count, *limit, *stride;
    struct window window;
};

static bool is_plain(const struct row_window *row)
{
    return size_is(row->window.taps, 1) && size_is(row->window.stride, 1) &&
           size_is(row->window.padding, 0) && row->count == row->limit;
}

/* Plain dimensions that continue each other in memory become one. */
static size_t find_row_windows(const struct prim *product, struct row_window *rows)
{
    const struct prim *left = product->operands[0];
    const struct size *one = size_constant(left->shape[0]->pool, 1);
    const struct window plain = { one, one, one, size_constant(one->pool, 0) };
    size_t count = 0;
    for (size_t d = 0; d < product->rank; d++) {
        const struct window *window = &product->contraction->windows[d];
        struct row_window row = { product->shape[d], left->shape[d],
                                  size_mul_int(left->layout.strides[d],
                                               dtype_def(left->dtype)->size),
                                  window->taps ? *window : plain };
        bool is_idle = is_plain(&row) && row.count == one && !product->contraction->transformed;
        if (!is_row_dim(product->contraction, d) || is_idle)
            continue;
        if (count > 0 && is_plain(&row) && is_plain(&rows[count - 1]) &&
            rows[count - 1].stride == size_mul(row.stride, row.count))
            row.count = row.limit = size_mul(row.count, rows[--count].count);
        rows[count++] = row;
    }
    if (count == 0)
        rows[count++] = (struct row_window){ one, one, one, plain };
    return count;
}

static void write_left(struct writer *writer, const struct prim *product)
{
    const struct prim *left = product->operands[0];
    const struct contraction *contraction = product->contraction;
    struct row_window rows[MAX_ROW_DIMS];
    size_t count = find_row_windows(product, rows);
    for (size_t i = 0; i < count; i++) {
        const struct size *sizes[] = { rows[i].count,          rows[i].window.stride,
                                       rows[i].window.taps,    rows[i].window.dilation,
                                       rows[i].window.padding, rows[i].limit,
                                       rows[i].stride };
        g_autoptr(GString) text = g_string_new(NULL);
        for (size_t k = 0; k < G_N_ELEMENTS(sizes); k++)
            g_string_append_printf(text, "%s%s", k ? ", " : "", passed_code(writer, sizes[k]));
        write_line(writer, NULL, "    .windows[%zu] = { %s },", i, text->str);
    }
    WRITE_FIELDS(writer,
                 { "window_count", size_constant(writer->nest->body->sizes, (int64_t)count) },
                 { "left_batch_stride", size_mul_int(stride_of(left, contraction->batch_dim),
                                                     dtype_def(left->dtype)->size) },
                 { "left_stride", stride_of(left, contraction->column_dim) });
}

static void write_right(struct writer *writer, const struct prim *product)
{
    const struct prim *right = product->operands[1];
    if (contraction_has_panels(product))
        WRITE_FIELDS(writer, { "batch_stride", right->layout.strides[0] },
                     { "panel_stride", right->layout.strides[1] });
    else if (contraction_has_nibbles(product))
        WRITE_FIELDS(
            writer, { "depth_stride", right->shape[3] },
            { "group_depth", size_floordiv(right->shape[2], product->operands[2]->shape[0]) });
    else
        WRITE_FIELDS(writer, { "batch_stride", stride_of(right, 0) },
                     { "depth_stride", stride_of(right, 1) },
                     { "column_stride", stride_of(right, 2) });
    if (contraction_has_levels(product))
        WRITE_FIELDS(writer, { "group_depth",
                               size_floordiv(size_product(right->shape[0]->pool, right->shape, 3),
                                             product->operands[2]->shape[0]) });
}

static const char *address_code(struct writer *writer, const struct expr *address)
{
    const struct pointer *pointer = pointer_for(writer, address);
    return format(writer, "&%s[%s]", pointer->name,
                  index_code(writer, address->index, pointer->shift));
}

/* The store of a kernel that does nothing but keep whole panels of its product, or null. */
static const struct expr *find_plain_store(const struct nest *nest)
{
    const struct expr *store = NULL, *expr;
    FOR_EACH_LIVE (expr, nest) {
        if (expr_is_statement(expr) && store)
            return NULL;
        store = expr_is_statement(expr) ? expr : store;
    }
    if (!store)
        return NULL;
    const struct expr *sums = store->operands[0];
    bool is_plain = store->kind == EXPR_STORE && sums->kind == EXPR_PRODUCT &&
                    store->element == sums->type && sums->prim->operand_count == 2 &&
                    index_is_affine(store->index) && nest->count == 2 &&
                    nest->vector_axis != NO_AXIS && size_is(nest->grid->has_few_rows, 0) &&
                    nest->grid->depth->low > 0 && nest->grid->taps->low > 0 &&
                    is_multiple(nest->grid->columns, PANEL_BYTES / dtype_def(sums->type)->size);
    return is_plain ? store : NULL;
}

static const char *reserve_packed(struct writer *writer, const struct prim *product)
{
    const struct grid *grid = writer->nest->grid;
    if (contraction_has_panels(product) || size_is(grid->has_few_rows, 1))
        return "0";
    const struct size *kept = size_add_int(size_mul(grid->taps, grid->depth), SPARE_WORDS);
    const struct size *words = size_select(grid->keeps_packed, size_mul(kept, grid->group),
                                           size_constant(kept->pool, CHUNK_WORDS + SPARE_WORDS));
    return reserve_scratch(writer, "packed", dtype_def(product->dtype)->name,
                           size_mul_int(words, BLOCK_BYTES));
}

/* A line of the patches has four parts, and each has a row of terms and one of the left matrix. */
static void write_transformed(struct writer *writer, const struct expr *expr)
{
    int64_t row = BLOCK_BYTES + (CHUNK_WORDS + SPARE_WORDS) * dtype_def(expr->type)->size;
    const struct size *bytes =
        size_constant(writer->nest->body->sizes, 4 * (MOST_PATCHES + 1) * row);
    const char *patches = reserve_scratch(writer, "patches", dtype_def(expr->type)->name, bytes);
    write_line(writer, expr, "    .transformed = %s, .patches = %s,",
               address_code(writer, expr->operands[2]), patches);
}

static void write_result(struct writer *writer, const struct expr *store)
{
    const struct size *stride = index_factor(store->index, writer->nest->order[0]);
    write_line(writer, store, "    .result = %s, .result_stride = %s,",
               pointer_for(writer, store)->name, passed_code(writer, stride));
}

static void declare_product(struct writer *writer, const struct expr *expr)
{
    const struct prim *product = expr->prim;
    const struct grid *grid = writer->nest->grid;
    const struct dtype_def *def = dtype_def(product->dtype);
    const char *sums = writer->stashes[expr->id] =
        reserve_scratch(writer, "sums", def->name,
                        size_mul_int(size_mul(grid->block_rows, grid->sums_stride), def->size));
    const char *packed = reserve_packed(writer, product);
    const char *left = address_code(writer, expr->operands[0]);
    write_line(writer, expr, "product_%s for_%s = {", routine_type(writer, product->dtype), sums);
    write_line(writer, expr, "    .left = %s, .right = %s, .sums = %s, .packed = %s,", left,
               address_code(writer, expr->operands[1]), sums, packed);
    const struct expr *store = find_plain_store(writer->nest);
    if (store)
        write_result(writer, store);
    if (product->contraction->transformed)
        write_transformed(writer, expr);
    if (contraction_has_nibbles(product) || contraction_has_levels(product))
        write_line(writer, expr, "    .scales = %s,", address_code(writer, expr->operands[2]));
    WRITE_FIELDS(writer, { "rows", grid->rows }, { "columns", grid->columns },
                 { "taps", grid->taps }, { "depth", grid->depth });
    write_left(writer, product);
    write_right(writer, product);
    struct size_pool *sizes = writer->nest->body->sizes;
    WRITE_FIELDS(writer,
                 { "taps_inside", size_constant(sizes, product->contraction->taps_inside != 0) },
                 { "has_odd_depth", contraction_has_odd_depth(product) },
                 { "reads_in_place", grid_reads_in_place(grid, product) },
                 { "keeps_packed", grid->keeps_packed });
    WRITE_FIELDS(writer, { "item_columns", grid->item_columns }, { "span_items", grid->span_items },
                 { "sums_stride", grid->sums_stride });
    WRITE_FIELDS(writer, { "row_items", grid->row_items }, { "block_items", grid->block_items },
                 { "column_blocks", grid->column_blocks }, { "group", grid->group });
    write_line(writer, NULL, "};");
}

/* The product's index is the number of the row, counted through the whole batch. */
static axis_set write_row(struct writer *writer, const struct expr *product)
{
    const struct nest *nest = writer->nest;
    const struct size *total = size_mul(nest->grid->batches, nest->grid->rows);
    axis_set rows = nest->axes & ~axis_bit(nest->vector_axis);
    write_line(writer, NULL, "const i64 position = block.batch * %s + block.first_row + row;",
               size_code(writer, nest->grid->rows));
    for (size_t axis = 0; axis < MAX_AXES; axis++) {
        if (!is_in(rows, axis))
            continue;
        const struct size *inner = index_factor(product->index, axis);
        const char *code = size_is(inner, 1)
                               ? "position"
                               : format(writer, "position / %s", literal_code(writer, inner));
        if (size_mul(inner, nest->extents[axis]) != total)
            code = format(writer, "%s %% %s", code, literal_code(writer, nest->extents[axis]));
        write_line(writer, NULL, "const i64 %s = %s;", writer->axis_names[axis], code);
    }
    return rows;
}

bool open_product_loops(struct writer *writer, axis_set *rows)
{
    const struct nest *nest = writer->nest;
    const struct expr *expr;
    FOR_EACH_LIVE (expr, nest) {
        if (expr->kind == EXPR_PRODUCT)
            declare_product(writer, expr);
    }
    write_line(writer, NULL, "product_block_i64 block;");
    open_block(writer, "for (i64 item = begin; item < end; item += block.items)");
    const struct expr *product = NULL;
    FOR_EACH_LIVE (expr, nest) {
        if (expr->kind != EXPR_PRODUCT)
            continue;
        product = expr;
        write_line(writer, expr, "block = %s(&for_%s, item, end);",
                   routine_name(writer, expr->prim), writer->stashes[expr->id]);
    }
    g_assert(product);
    if (find_plain_store(nest))
        return false;
    if (nest->vector_axis != NO_AXIS) {
        const char *start = block_start(writer, nest->vector_axis);
        write_line(writer, NULL, "const i64 %s = block.first_column, %s = %s + block.columns;",
                   start, block_stop(writer, nest->vector_axis), start);
    }
    open_block(writer, "for (i64 row = 0; row < block.rows; row++)");
    *rows = write_row(writer, product);
    return true;
}

const char *product_code(struct writer *writer, const struct expr *product)
{
    size_t axis = writer->nest->vector_axis;
    const char *row =
        format(writer, "row * %s", size_code(writer, writer->nest->grid->sums_stride));
    const char *sums = writer->stashes[product->id];
    if (axis == NO_AXIS)
        return format(writer, "%s[%s]", sums, row);
    return format(writer, "load_%s(&%s[%s + %s - %s])", type_name(writer, product->type, true),
                  sums, row, writer->axis_names[axis], block_start(writer, axis));
}
