/* The loops of a kernel. Each expression is written in the outermost loop that can compute it. */
#include "daemon/graph/cpu/loops/choices.h"
#include "daemon/graph/cpu/product.h"
#include "daemon/graph/cpu/writer.h"
#include "daemon/graph/fusion/index.h"

enum {
    NO_PASS = -1
};

/* Where in the nest the writer stands. */
struct place {
    axis_set open;
    size_t stage;
    int pass;
    bool in_item;
};

static bool is_ready(const struct nest *nest, const struct expr *expr, struct place place)
{
    const struct role *role = &nest->roles[expr->id];
    if (expr->kind == EXPR_REDUCE || (expr->axes & nest->axes & ~place.open) ||
        ((expr_is_statement(expr) || nest->roles[expr->id].needs_block) && !place.in_item))
        return false;
    if (expr->axes & nest->reduced)
        return place.pass != NO_PASS && (role->passes >> place.pass & 1);
    return role->stage <= place.stage;
}

static const char *stem(const struct expr *expr)
{
    static const char *const stems[] = {
        [EXPR_QUOTIENT] = "quotient", [EXPR_REMAINDER] = "remainder", [EXPR_INDEX] = "index",
        [EXPR_NEGATIVE] = "before",   [EXPR_LOAD] = "load",           [EXPR_CONVERT] = "convert",
        [EXPR_NARROW] = "narrow",     [EXPR_BITCAST] = "bits",        [EXPR_PRODUCT] = "product",
        [EXPR_DEPTHWISE] = "sum",
    };
    return expr->kind == EXPR_SCALAR ? scalar_def(expr->op)->name : stems[expr->kind];
}

static const struct size *steps_in_a_pass(const struct nest *nest)
{
    const struct size *steps = size_constant(nest->body->sizes, 1);
    for (size_t i = nest->outer_count; i < nest->count; i++)
        steps = size_mul(steps, nest_trip_count(nest, nest->order[i]));
    return steps;
}

static void write_value(struct writer *writer, const struct expr *expr, int pass)
{
    const struct role *role = role_of(writer, expr);
    const char *type = type_name(writer, expr->type, role->varies);
    const char **cache = &writer->stashes[expr->id];
    bool recalled = role->cached && first_pass(role) != (size_t)pass;
    const char *code = recalled ? format(writer, "%s[step]", *cache) : value_code(writer, expr);
    const char *name = writer->names[expr->id] = new_name(writer, stem(expr));
    write_line(writer, expr, "const %s %s = %s;", type, name, code);
    if (!role->cached || recalled)
        return;

    int64_t bytes = (int64_t)writer->nest->lanes * MAX(dtype_def(expr->type)->size, 4);
    if (!*cache)
        *cache = reserve_scratch(writer, "row", type,
                                 size_mul_int(steps_in_a_pass(writer->nest), bytes));
    write_line(writer, expr, "%s[step] = %s;", *cache, name);
}

static void write_check(struct writer *writer, const struct expr *check)
{
    bool vector = role_of(writer, check)->varies;
    const char *failed = operand_code(writer, check->operands[0], vector);
    const char *tail = tail_mask_code(writer);
    if (vector)
        failed = format(writer, "any_%s(%s%s%s)", type_name(writer, DTYPE_BOOL, true), failed,
                        tail ? " & " : "", tail ? tail : "");
    g_ptr_array_add(writer->code->faults, (gpointer)check);
    write_line(writer, check, "if (%s)", failed);
    write_line(writer, check, "    return %u;", writer->code->faults->len);
}

/* The loop in whose registers a partial reduction runs before it goes to memory, if any. */
static axis_set partial_loop(const struct nest *nest, const struct expr *partial)
{
    size_t innermost = nest->order[nest->count - 1];
    return nest->blocks[innermost] == 1 ? 0 : axis_bit(innermost) & ~index_axes(partial->index);
}

static void write_partial(struct writer *writer, const struct expr *partial)
{
    if (partial_loop(writer->nest, partial))
        accumulate(writer, partial);
    else
        update_part(writer, partial);
}

static void write_expr(struct writer *writer, const struct expr *expr, int pass)
{
    bool vector = role_of(writer, expr)->varies;
    switch (expr->kind) {
    case EXPR_AXIS:
    case EXPR_INDIRECT:
    case EXPR_CONSTANT:
    case EXPR_NUMBER:
    case EXPR_ADDRESS:
        break;
    case EXPR_SCAN:
        accumulate(writer, expr);
        writer->names[expr->id] = writer->stashes[expr->id];
        break;
    case EXPR_STORE:
        write_store(writer, expr, operand_code(writer, expr->operands[0], vector), vector);
        break;
    case EXPR_UPDATE:
        write_update(writer, expr, operand_code(writer, expr->operands[0], vector), vector);
        break;
    case EXPR_PARTIAL:
        write_partial(writer, expr);
        break;
    case EXPR_CHECK:
        write_check(writer, expr);
        break;
    default:
        write_value(writer, expr, pass);
    }
}

/* Each strand has its own position along the vector axis, and its own names. */
static void write_strands(struct writer *writer, struct place place, struct place before)
{
    const struct nest *nest = writer->nest;
    const char **names = writer->names;
    const char **position = &writer->axis_names[nest->vector_axis];
    const char *first = *position;
    size_t size = nest->body->exprs->len;
    const char **copies = ARENA_NEW(writer->arena, const char *, nest->strands *size);
    for (size_t i = 0; i < nest->strands * size; i++)
        copies[i] = names[i % size];

    const struct expr *expr;
    FOR_EACH_LIVE (expr, nest) {
        if (!is_ready(nest, expr, place) || is_ready(nest, expr, before))
            continue;
        for (size_t strand = 0; strand < nest->strands; strand++) {
            writer->names = copies + strand * size;
            *position = strand ? format(writer, "(%s + %zu)", first, strand * nest->lanes) : first;
            write_expr(writer, expr, place.pass);
        }
    }
    writer->names = names;
    *position = first;
}

/* Writes what can be computed at `place` but could not at `before`. */
static void write_ready(struct writer *writer, struct place place, const struct place *before)
{
    const struct expr *expr;
    FOR_EACH_LIVE (expr, writer->nest) {
        if (is_ready(writer->nest, expr, place) &&
            !(before && is_ready(writer->nest, expr, *before)))
            write_expr(writer, expr, place.pass);
    }
}

typedef void accumulator_action(struct writer *writer, const struct expr *expr, axis_set axes);

static bool runs_in_pass(const struct writer *writer, const struct expr *expr, int pass)
{
    return pass == NO_PASS || role_of(writer, expr)->stage - (expr->kind == EXPR_REDUCE) == pass;
}

/* The axes of the loops that its accumulator spans, if it has one in this pass. */
static axis_set accumulated_axes(const struct writer *writer, const struct expr *expr, int pass)
{
    if (!runs_in_pass(writer, expr, pass))
        return 0;
    if (expr->kind == EXPR_PARTIAL)
        return partial_loop(writer->nest, expr);
    return expr->kind == EXPR_REDUCE || expr->kind == EXPR_SCAN ? writer->nest->reduced : 0;
}

static void for_each_of_kind(struct writer *writer, enum expr_kind kind, int pass,
                             accumulator_action *act)
{
    const struct expr *expr;
    FOR_EACH_LIVE (expr, writer->nest) {
        axis_set axes = expr->kind == kind ? accumulated_axes(writer, expr, pass) : 0;
        if (axes)
            act(writer, expr, axes);
    }
}

static void accumulate_reductions(struct writer *writer, int pass)
{
    const struct expr *expr;
    FOR_EACH_LIVE (expr, writer->nest) {
        if (expr->kind == EXPR_REDUCE && accumulated_axes(writer, expr, pass))
            accumulate(writer, expr);
    }
}

static GPtrArray *long_sums(struct writer *writer, int pass)
{
    GPtrArray *sums = arena_list(writer->arena);
    const struct expr *expr;
    FOR_EACH_LIVE (expr, writer->nest) {
        axis_set axes = accumulated_axes(writer, expr, pass);
        if (axes && is_long_sum(writer, expr, axes))
            g_ptr_array_add(sums, (gpointer)expr);
    }
    return sums;
}

static bool uses_cache(const struct nest *nest, int pass)
{
    const struct expr *expr;
    FOR_EACH_LIVE (expr, nest) {
        if (nest->roles[expr->id].cached && (nest->roles[expr->id].passes >> pass & 1))
            return true;
    }
    return false;
}

static void write_loops(struct writer *writer, size_t position, struct place place);

static void write_passes(struct writer *writer, struct place place)
{
    bool has_step = false; /* the counter that indexes cached rows */
    for (int pass = 0; pass < (int)writer->nest->pass_count; pass++) {
        for_each_of_kind(writer, EXPR_REDUCE, pass, start_accumulator);
        for_each_of_kind(writer, EXPR_SCAN, pass, start_accumulator);
        if (uses_cache(writer->nest, pass))
            write_line(writer, NULL, "%sstep = 0;", has_step ? "" : "i64 ");
        has_step |= uses_cache(writer->nest, pass);

        struct place inside = place;
        inside.pass = pass;
        write_loops(writer, writer->nest->outer_count, inside);
        for_each_of_kind(writer, EXPR_REDUCE, pass, finish_accumulator);

        struct place before = place;
        place.stage++;
        write_ready(writer, place, &before);
    }
}

/* One loop over the axis at `position`, whose step computes that many strands. */
static void write_loop(struct writer *writer, size_t position, struct place place,
                       const char *start, const char *stop, size_t strands)
{
    const struct nest *nest = writer->nest;
    size_t axis = nest->order[position];
    const char *name = writer->axis_names[axis];
    bool vector = axis == nest->vector_axis;
    size_t copies = position + 1 == nest->count ? unroll_count(nest, place.pass) : 1;
    if (copies > 1 && strands == 1 && !writer->masked)
        write_line(writer, NULL, "#pragma GCC unroll %zu", copies);
    open_block(writer,
               format(writer, "for (i64 %s = %s; %s < %s; %s%s)", name, start, name, stop, name,
                      vector ? format(writer, " += %zu", strands * nest->lanes) : "++"));
    if (vector && writer->masked)
        write_line(writer, NULL, "const i64 count = min_i64(%s - %s, %zu);", stop, name,
                   nest->lanes);

    struct place inside = place;
    inside.open |= axis_bit(axis);
    if (strands > 1)
        write_strands(writer, inside, place);
    else
        write_ready(writer, inside, &place);
    write_loops(writer, position + 1, inside);
    close_block(writer);
}

/* The same, but an innermost loop stops between chunks to carry its long sums. */
static void write_chunks(struct writer *writer, size_t position, struct place place,
                         const char *start, const char *stop, size_t strands)
{
    const struct nest *nest = writer->nest;
    const GPtrArray *sums = long_sums(writer, place.pass);
    if (position + 1 < nest->count || sums->len == 0) {
        write_loop(writer, position, place, start, stop, strands);
        return;
    }
    size_t lanes = nest->order[position] == nest->vector_axis ? nest->lanes : 1;
    size_t length = STEPS_BETWEEN_CARRIES * lanes;
    open_block(writer,
               format(writer, "for (i64 from = %s; from < %s; from += %zu)", start, stop, length));
    write_line(writer, NULL, "const i64 to = min_i64(from + %zu, %s);", length, stop);
    write_loop(writer, position, place, "from", "to", strands);
    const char *steps = format(writer, "(u32)(to - from + %zu) / %zu", lanes - 1, lanes);
    for (size_t i = 0; i < sums->len; i++)
        carry_sum(writer, sums->pdata[i], steps);
    close_block(writer);
}

/* The main loop, and then one for the rest. A block starts at a multiple of their steps. */
static void write_vector_loops(struct writer *writer, size_t position, struct place place)
{
    const struct nest *nest = writer->nest;
    const char *start = block_start(writer, nest->vector_axis);
    const char *stop = block_stop(writer, nest->vector_axis);
    bool has_rest = nest_has_rest(nest);
    if (nest->strands > 0) {
        const char *middle =
            has_rest ? format(writer, "(%s & -%zu)", stop, nest->strands * nest->lanes) : stop;
        write_chunks(writer, position, place, start, middle, nest->strands);
        start = middle;
    }
    if (has_rest) {
        writer->masked = nest->has_tail;
        write_chunks(writer, position, place, start, stop, 1);
        writer->masked = false;
    }
}

static void write_loops(struct writer *writer, size_t position, struct place place)
{
    const struct nest *nest = writer->nest;
    if (position == nest->outer_count && place.pass == NO_PASS) {
        write_passes(writer, place);
        return;
    }
    if (position == nest->count) {
        accumulate_reductions(writer, place.pass);
        if (place.pass > 0 && (size_t)place.pass == nest->idlest_pass)
            write_prefetches(writer);
        if (uses_cache(nest, place.pass))
            write_line(writer, NULL, "step++;");
        return;
    }
    size_t axis = nest->order[position];
    if (nest->blocks[axis] == 1) {
        write_loops(writer, position + 1, place);
        return;
    }

    bool innermost = position + 1 == nest->count;
    if (innermost)
        for_each_of_kind(writer, EXPR_PARTIAL, place.pass, start_accumulator);
    if (axis == nest->vector_axis)
        write_vector_loops(writer, position, place);
    else
        write_chunks(writer, position, place, block_start(writer, axis), block_stop(writer, axis),
                     1);
    if (innermost)
        for_each_of_kind(writer, EXPR_PARTIAL, place.pass, finish_accumulator);
}

/* `open` are the axes that the item fixes. */
static void write_item_body(struct writer *writer, struct place outside, axis_set open)
{
    struct place place = { .open = open, .pass = NO_PASS, .in_item = true };
    if (writer->nest->depthwise)
        write_depthwise(writer);
    write_tiles(writer, EXPR_LOAD);
    write_ready(writer, place, &outside);
    write_loops(writer, 0, place);
    write_tiles(writer, EXPR_STORE);
}

static void write_statements(struct writer *writer)
{
    struct place outside = { .pass = NO_PASS };
    write_ready(writer, outside, NULL);
    axis_set rows;
    if (!writer->nest->grid) {
        open_item_loop(writer);
        write_item_body(writer, outside, write_item(writer));
    } else if (open_product_loops(writer, &rows)) {
        write_item_body(writer, outside, rows);
    }
    while (writer->depth > 0)
        close_block(writer);
    if (writer->streams)
        write_line(writer, NULL, "end_streams_u8();");
    write_line(writer, NULL, "return 0;");
}

const struct kernel_code *write_kernel(const struct nest *nest)
{
    struct writer writer = writer_new(nest->body);
    writer.nest = nest;
    writer.code->items = nest->parts ? nest->parts : nest_item_count(nest);
    writer.code->work = nest_work(nest);
    if (nest->grid)
        writer.code->grain = nest->grid->grain;
    writer.passes_constants = nest->grid || nest->body->runs_once;
    for (size_t i = 0; i < nest->count; i++)
        writer.loop_names[nest->order[i]] = format(&writer, "at%zu", i);
    memcpy(writer.axis_names, writer.loop_names, sizeof writer.axis_names);
    write_statements(&writer);
    return writer_finish(&writer);
}
