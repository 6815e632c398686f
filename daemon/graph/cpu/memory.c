/* Loads and stores as C. */
#include "daemon/graph/cpu/loops/choices.h"
#include "daemon/graph/cpu/writer.h"
#include "daemon/graph/fusion/index.h"
#include "daemon/graph/prim/layout.h"

enum {
    CACHE_LINE = 64,
    BUSY_PASS = 14,               /* instructions */
    BEYOND_NEAR_CACHES = 1 << 20, /* bytes of a buffer */
    BEYOND_ALL_CACHES = 32 << 20,
    LONGEST_PREFETCHED_ROW = 1 << 16, /* elements */
};

static const char *from_start(struct writer *writer, size_t axis, const char *position)
{
    if (writer->nest->blocks[axis] == WHOLE_AXIS)
        return position;
    return format(writer, "(%s - %s)", position, block_start(writer, axis));
}

static const char *offset_code(struct writer *writer, const struct expr *access)
{
    const char *offset = index_code(writer, access->index, pointer_for(writer, access)->shift);
    if (access->kind != EXPR_PARTIAL)
        return offset;
    const struct size *part = access->prim->layout.strides[access->prim->dim];
    return format(writer, "part * %s + %s", size_code(writer, part), offset);
}

static const char *element_code(struct writer *writer, const struct expr *access)
{
    const char *offset = offset_code(writer, access);
    return format(writer, "%s[%s]", pointer_for(writer, access)->name, offset);
}

/* An odd number of vectors, so that a column of the tile spreads over the cache's sets. */
static const struct size *tile_pitch(const struct nest *nest)
{
    const struct size *vectors = nest_trip_count(nest, nest->vector_axis);
    bool odd = size_is_constant(vectors) && vectors->value % 2;
    return size_mul_int(size_add_int(vectors, !odd), (int64_t)nest->lanes);
}

static const char *tile_name(struct writer *writer, const struct expr *access)
{
    const struct nest *nest = writer->nest;
    const struct size *length = size_mul(tile_pitch(nest), nest_trip_count(nest, nest->tile_axis));
    if (!writer->stashes[access->id])
        writer->stashes[access->id] =
            reserve_scratch(writer, "tile", element_name(writer, access->element, false),
                            size_mul_int(length, dtype_def(access->element)->size));
    return writer->stashes[access->id];
}

static const char *tile_element_code(struct writer *writer, const struct expr *access)
{
    const struct nest *nest = writer->nest;
    const char *tile = tile_name(writer, access);
    return format(writer, "%s[%s * %s + %s]", tile,
                  from_start(writer, nest->tile_axis, writer->axis_names[nest->tile_axis]),
                  size_code(writer, tile_pitch(nest)),
                  from_start(writer, nest->vector_axis, writer->axis_names[nest->vector_axis]));
}

static const char *tile_corner_code(struct writer *writer, const struct expr *access)
{
    size_t u = writer->nest->tile_axis;
    size_t v = writer->nest->vector_axis;
    const char *names[] = { writer->axis_names[u], writer->axis_names[v] };
    const char *starts[] = { block_start(writer, u), block_start(writer, v) };
    writer->axis_names[u] = starts[0];
    writer->axis_names[v] = starts[1];
    const char *corner = element_code(writer, access);
    writer->axis_names[u] = names[0];
    writer->axis_names[v] = names[1];
    return corner;
}

static void write_tile(struct writer *writer, const struct expr *access)
{
    size_t u = writer->nest->tile_axis;
    size_t v = writer->nest->vector_axis;
    const char *name = tile_name(writer, access);
    const char *tile = format(writer, "%s, %s", name, size_code(writer, tile_pitch(writer->nest)));
    const char *corner = tile_corner_code(writer, access);
    const char *memory =
        format(writer, "&%s, %s", corner, size_code(writer, index_factor(access->index, v)));
    const char *height = from_start(writer, u, block_stop(writer, u));
    const char *width = from_start(writer, v, block_stop(writer, v));

    bool in = access->kind == EXPR_LOAD;
    write_line(writer, access, "transpose_%s(%s, %s, %s, %s);",
               element_name(writer, access->element, true), in ? tile : memory, in ? memory : tile,
               in ? width : height, in ? height : width);
}

void write_tiles(struct writer *writer, enum expr_kind kind)
{
    const struct expr *expr;
    FOR_EACH_LIVE (expr, writer->nest) {
        if (expr->kind == kind && role_of(writer, expr)->tiled)
            write_tile(writer, expr);
    }
}

/* Null for a contiguous access. */
static const char *stride_code(struct writer *writer, const struct expr *access)
{
    const struct size *stride = index_factor(access->index, writer->nest->vector_axis);
    return !stride ? "0" : size_is(stride, 1) ? NULL : literal_code(writer, stride);
}

static const char *count_code(struct writer *writer)
{
    return writer->masked ? "count" : format(writer, "%zu", writer->nest->lanes);
}

/* The lanes that a guard lets through, among those that hold elements. */
static const char *mask_code(struct writer *writer, const struct expr *guard)
{
    const char *tail = tail_mask_code(writer);
    if (!guard)
        return tail ? tail : format(writer, "splat_%s(~0)", type_name(writer, DTYPE_BOOL, true));
    const char *mask = operand_code(writer, guard, true);
    return tail ? format(writer, "%s & %s", mask, tail) : mask;
}

static bool is_gather(const struct writer *writer, const struct index *index)
{
    for (size_t i = 0; i < index->count; i++)
        if (index->terms[i].atom->kind != EXPR_AXIS &&
            role_of(writer, index->terms[i].atom)->varies)
            return true;
    return false;
}

static const char *vector_load_code(struct writer *writer, const struct expr *access,
                                    const struct expr *lane_guard)
{
    const char *type = element_name(writer, access->element, true);
    if (role_of(writer, access)->tiled)
        return format(writer, "load_%s(&%s)", type, tile_element_code(writer, access));

    const char *first = element_code(writer, access);
    if (is_gather(writer, access->index)) {
        const char *offsets = lane_offsets_code(writer, access->index, DTYPE_I64);
        return format(writer, "gather_%s(&%s, %s, %s)", type, first, offsets,
                      mask_code(writer, lane_guard));
    }
    const char *stride = stride_code(writer, access);
    if (lane_guard && stride)
        return format(writer, "load_strided_where_%s(&%s, %s, %s)", type, first, stride,
                      mask_code(writer, lane_guard));
    if (lane_guard)
        return format(writer, "load_where_%s(&%s, %s)", type, first, mask_code(writer, lane_guard));
    if (shuffled_stride(access, writer->nest->vector_axis))
        return format(writer, "load_every_%s_%s(&%s, %s)", stride, type, first, count_code(writer));
    if (stride)
        return format(writer, "load_strided_%s(&%s, %s, %s)", type, first, stride,
                      count_code(writer));
    if (writer->masked)
        return format(writer, "load_first_%s(&%s, count)", type, first);
    return format(writer, "load_%s(&%s)", type, first);
}

const char *load_code(struct writer *writer, const struct expr *access, bool vector)
{
    const struct expr *guard = access->kind == EXPR_LOAD ? access->operands[0] : NULL;
    bool by_lane = guard && role_of(writer, guard)->varies;
    const char *raw = vector ? vector_load_code(writer, access, by_lane ? guard : NULL)
                             : element_code(writer, access);
    const char *value = unpack_code(writer, raw, access->element, vector);
    if (!guard || by_lane)
        return value;
    return format(writer, "%s ? %s : (%s){ 0 }", operand_code(writer, guard, false), value,
                  type_name(writer, access->type, vector));
}

static const struct size *is_as_large_as(const struct expr *access, int64_t bytes)
{
    const struct prim *memory = access->prim;
    struct size_pool *sizes = access->index->offset->pool;
    return size_le(size_constant(sizes, bytes / dtype_def(memory->dtype)->size),
                   size_product(sizes, memory->shape, memory->rank));
}

static bool has_aligned_rows(const struct nest *nest, const struct expr *store)
{
    const struct index *index = store->index;
    for (const struct index_term *term = index->terms; term < index->terms + index->count; term++)
        if (term->atom->id != nest->vector_axis && size_is_constant(term->factor) &&
            !is_multiple(term->factor, nest->lanes) && (nest->axes & term->atom->axes))
            return false;
    return true;
}

/* Whether to write past the caches: whole lines that are not there, and would not stay there. */
static const struct size *should_stream(const struct nest *nest, const struct expr *store)
{
    size_t axis = nest->vector_axis;
    double run = size_estimate(nest_trip_count(nest, axis)) * (double)nest->lanes *
                 dtype_def(store->element)->size;
    if (store->kind != EXPR_STORE || store->last || nest->body->space.serial ||
        axis != nest->order[nest->count - 1] || run < 2 * CACHE_LINE ||
        !has_aligned_rows(nest, store))
        return size_constant(nest->body->sizes, 0);
    return is_as_large_as(store, BEYOND_ALL_CACHES);
}

static void write_whole_vector(struct writer *writer, const struct expr *access, const char *first,
                               const char *raw)
{
    const char *type = element_name(writer, access->element, true);
    const struct size *streams = should_stream(writer->nest, access);
    writer->streams |= !size_is(streams, 0);
    if (size_is(streams, 0))
        write_line(writer, access, "store_%s(&%s, %s);", type, first, raw);
    else
        write_line(writer, access, "stream_%s(&%s, %s, %s);", type, first, raw,
                   size_code(writer, streams));
}

void write_store(struct writer *writer, const struct expr *access, const char *value, bool vector)
{
    const char *type = element_name(writer, access->element, true);
    const char *raw = pack_code(writer, value, access->element, vector);
    if (role_of(writer, access)->tiled) {
        write_line(writer, access, "store_%s(&%s, %s);", type, tile_element_code(writer, access),
                   raw);
        return;
    }
    const char *first = element_code(writer, access);
    const char *stride = vector ? stride_code(writer, access) : NULL;
    if (!vector)
        write_line(writer, access, "%s = %s;", first, raw);
    else if (shuffled_stride(access, writer->nest->vector_axis))
        write_line(writer, access, "store_every_%s_%s(&%s, %s, %s);", stride, type, first, raw,
                   count_code(writer));
    else if (stride)
        write_line(writer, access, "store_strided_%s(&%s, %s, %s, %s);", type, first, stride, raw,
                   count_code(writer));
    else if (writer->masked)
        write_line(writer, access, "store_first_%s(&%s, %s, count);", type, first, raw);
    else
        write_whole_vector(writer, access, first, raw);
}

void write_prefetches(struct writer *writer)
{
    const struct nest *nest = writer->nest;
    if (nest->outer_count == 0 || nest->reduced != axis_bit(nest->vector_axis) ||
        size_estimate(nest->extents[nest->vector_axis]) > LONGEST_PREFETCHED_ROW)
        return;

    /* From the last cache, prefetching pays only where there is arithmetic to hide it behind. */
    int64_t large = nest->idlest_cost >= BUSY_PASS ? BEYOND_NEAR_CACHES : BEYOND_ALL_CACHES / 2;
    const struct expr *load;
    FOR_EACH_LIVE (load, nest) {
        if (load->kind != EXPR_LOAD || load->operands[0] || !index_is_affine(load->index))
            continue;
        const struct size *wanted = is_as_large_as(load, large);
        const struct size *next = index_factor(load->index, nest->order[nest->outer_count - 1]);
        if (size_is(wanted, 0) || !next || stride_code(writer, load))
            continue;
        if (!size_is(wanted, 1))
            write_line(writer, load, "if (%s)", size_code(writer, wanted));
        const char *element = element_code(writer, load);
        write_line(writer, load, "%s__builtin_prefetch(&%s + %s, 0, 2);",
                   size_is(wanted, 1) ? "" : "    ", element, size_code(writer, next));
    }
}

void write_update(struct writer *writer, const struct expr *access, const char *value, bool vector)
{
    const char *old = load_code(writer, access, vector);
    const char *updated = apply_code(writer, access->op, access->type, vector, old, value);
    write_store(writer, access, narrow_code(writer, updated, access->element, vector), vector);
}
