#include "daemon/graph/cpu/routines.h"

#include "daemon/graph/cpu/target.h"
#include "daemon/graph/cpu/writer.h"
#include "daemon/graph/prim/routine.h"

enum {
    LINE_BYTES = 64,

    /* A tile of attention's scores, which about fills the first cache. */
    TILE_QUERIES = 64,
    TILE_KEYS = 132,
    FEW_QUERIES = 8, /* up to this many leave most of a tile's lanes idle, so go row by row */
    FEW_KEYS = 8,
    GROUP_ROWS = 4, /* queries that then go together, as in attention.in */

    PRODUCTS_IN_AN_ADDITION = 4, /* in the time that an elementwise kernel takes for one */
    SPARE_KEYS = 64,             /* the least room for the keys that may displace the first K */
    KEY_COST = 16,

    SEQUENCES_IN_A_GROUP = 24, /* which share each reading of a recurrent weight */
};

/* Each of these sets the code's items, work and scratch, and gives the statement. */
typedef const char *call_writer(struct writer *writer, const struct routine_call *call,
                                size_t vector_bytes);

static const char *vector_name(struct writer *writer, enum dtype dtype, size_t vector_bytes)
{
    const struct dtype_def *def = dtype_def(dtype);
    return format(writer, "%sx%zu", def->name, vector_bytes / def->size);
}

static const struct size *blocks_of(const struct size *size, int64_t block)
{
    return size_ceildiv(size, size_constant(size->pool, block));
}

/* What the sizes of attention's scratch and work follow from. */
struct attention {
    const char *types; /* the end of a routine's name */
    int64_t bytes;     /* of an element, as it is computed */
    const struct size *heads, *queries, *keys;
    const struct size *widths; /* of a key and a value together, each in whole cache lines */
    const struct size *work;
};

static struct attention measure_attention(struct writer *writer, const struct routine_call *call,
                                          size_t vector_bytes)
{
    const struct prim *query = call->tensors[0], *value = call->tensors[2];
    enum dtype wide = expr_type(query->dtype);
    struct attention a = { .types = format(writer, "%s_%s", dtype_def(query->dtype)->name,
                                           vector_name(writer, wide, vector_bytes)),
                           .bytes = dtype_def(wide)->size,
                           .heads = size_mul(query->shape[0], query->shape[1]),
                           .queries = query->shape[2],
                           .keys = value->shape[2] };
    int64_t line = LINE_BYTES / a.bytes;
    a.widths = size_mul_int(
        size_add(blocks_of(query->shape[3], line), blocks_of(value->shape[3], line)), line);
    a.work = size_mul(size_mul(size_mul(a.heads, a.queries), a.keys),
                      blocks_of(a.widths, PRODUCTS_IN_AN_ADDITION));
    return a;
}

/* `copies` of the widths for each query of a tile, and one for each key; as many tiles of scores,
 * and two numbers for each query. */
static const struct size *tile_elements(const struct attention *a, int64_t copies)
{
    return size_add_int(size_mul_int(a->widths, (copies + 1) * TILE_QUERIES + TILE_KEYS),
                        (copies * TILE_KEYS + 2) * TILE_QUERIES);
}

/* Tiles add up a score in the order that eager and the gradients do, so rows are taken only where
 * they gain, and never for a log-sum-exp. Few causal queries see few keys. */
static const struct size *goes_by_rows(const struct attention *a, const struct routine_call *call)
{
    struct size_pool *sizes = a->queries->pool;
    if (call->tensors[6] || call->setting)
        return size_constant(sizes, 0);
    return size_min(size_le(a->queries, size_constant(sizes, FEW_QUERIES)),
                    size_lt(size_constant(sizes, FEW_KEYS), a->keys));
}

/* How many neighbouring heads of the query are known to have the same keys and values. */
static const struct size *heads_sharing(const struct routine_call *call)
{
    const struct size *heads = call->tensors[1]->shape[1], *one = size_constant(heads->pool, 1);
    if (heads != call->tensors[2]->shape[1])
        return one;
    return size_max(size_floordiv(call->tensors[0]->shape[1], size_max(heads, one)), one);
}

static const char *call_attention(struct writer *writer, const struct routine_call *call,
                                  size_t vector_bytes)
{
    struct attention a = measure_attention(writer, call, vector_bytes);
    const struct size *few = goes_by_rows(&a, call), *sharing = heads_sharing(call);
    const struct size *groups = size_mul(size_floordiv(a.heads, sharing),
                                         blocks_of(size_mul(sharing, a.queries), GROUP_ROWS));
    const struct size *row =
        size_add(a.widths, size_mul_int(blocks_of(a.keys, LINE_BYTES), LINE_BYTES));
    writer->code->items =
        size_select(few, groups, size_mul(a.heads, blocks_of(a.queries, TILE_QUERIES)));
    writer->code->work = a.work;
    writer->code->scratch = size_mul_int(
        size_select(few, size_mul_int(row, GROUP_ROWS), tile_elements(&a, 1)), a.bytes);

    const char *rows = format(writer, "attend_rows_%s(tensors, %s, begin, end, scratch)", a.types,
                              size_code(writer, sharing));
    const char *tiles = format(writer, "attend_tiles_%s(tensors, %d, %d, %d, begin, end, scratch)",
                               a.types, (int)call->setting, TILE_QUERIES, TILE_KEYS);
    if (size_is_constant(few))
        return few->value ? rows : tiles;
    return format(writer, "%s ? %s : %s", size_code(writer, few), rows, tiles);
}

static const char *call_attention_gradients(struct writer *writer, const struct routine_call *call,
                                            size_t vector_bytes)
{
    struct attention a = measure_attention(writer, call, vector_bytes);
    writer->code->items = a.heads;
    writer->code->work = size_mul_int(a.work, 2);
    writer->code->scratch =
        size_mul_int(size_add(tile_elements(&a, 2), size_mul(a.keys, a.widths)), a.bytes);
    return format(writer, "attend_backward_%s(tensors, %d, %d, %d, begin, end, scratch)", a.types,
                  (int)call->setting, TILE_QUERIES, TILE_KEYS);
}

static const char *call_order(struct writer *writer, const struct routine_call *call,
                              size_t vector_bytes)
{
    const struct prim *keys = call->tensors[0];
    const struct size *length = keys->shape[1], *wanted = call->tensors[1]->shape[1];
    const struct size *spare = size_max(wanted, size_constant(wanted->pool, SPARE_KEYS));
    const struct size *capacity = size_min(length, size_add(wanted, spare));
    int64_t entry = dtype_def(keys->dtype)->size + (int64_t)sizeof(int64_t);
    writer->code->items = keys->shape[0];
    writer->code->work =
        size_mul(keys->shape[0], size_add(length, size_mul_int(capacity, KEY_COST)));
    writer->code->scratch = size_mul_int(size_add_int(capacity, LINE_BYTES), 2 * entry);
    return format(writer, "order_%s(tensors, %s, begin, end, scratch)",
                  vector_name(writer, keys->dtype, vector_bytes), size_code(writer, capacity));
}

static const char *call_lstm(struct writer *writer, const struct routine_call *call,
                             size_t vector_bytes)
{
    const struct prim *steps = call->tensors[0], *weight = call->tensors[1];
    const struct size *columns = size_mul(weight->shape[0], weight->shape[2]);
    const struct size *row =
        size_mul(columns, blocks_of(weight->shape[1], PRODUCTS_IN_AN_ADDITION));
    writer->code->items = steps->shape[1];
    writer->code->work = size_mul(size_mul(steps->shape[0], steps->shape[1]), row);
    writer->code->scratch =
        size_mul_int(columns, (int64_t)SEQUENCES_IN_A_GROUP * dtype_def(weight->dtype)->size);
    return format(writer, "lstm_steps%s_%s(tensors, %d, begin, end, scratch)",
                  call->routine == ROUTINE_LSTM ? "" : "_backward",
                  vector_name(writer, weight->dtype, vector_bytes), SEQUENCES_IN_A_GROUP);
}

static const char *sizes_code(struct writer *writer, const struct size *const *sizes, size_t count)
{
    const char *code = count ? size_code(writer, sizes[0]) : "0";
    for (size_t d = 1; d < count; d++)
        code = format(writer, "%s, %s", code, size_code(writer, sizes[d]));
    return code;
}

static const char *tensor_code(struct writer *writer, struct prim *tensor, bool written)
{
    struct kernel_code *code = writer->code;
    if (!tensor)
        return "0";
    if (routine_takes_literal(tensor))
        return format(writer, "(u64[]){ 0x%" G_GINT64_MODIFIER "x } /* %g */",
                      (guint64)tensor->integer, tensor->real);
    guint slot = code->reads->len + code->writes->len;
    g_ptr_array_add(written ? code->writes : code->reads, tensor);
    return format(writer, "data[%u], { %s }, { %s }", slot,
                  sizes_code(writer, tensor->shape, tensor->rank),
                  sizes_code(writer, tensor->layout.strides, tensor->rank));
}

const struct kernel_code *write_routine_call(const struct backend *backend, const struct body *body,
                                             const struct routine_call *call)
{
    static call_writer *const writers[] = {
        [ROUTINE_ATTENTION] = call_attention,
        [ROUTINE_ATTENTION_GRADIENTS] = call_attention_gradients,
        [ROUTINE_ORDER] = call_order,
        [ROUTINE_LSTM] = call_lstm,
        [ROUTINE_LSTM_GRADIENTS] = call_lstm,
    };
    struct writer writer = writer_new(body);
    const char *statement =
        writers[call->routine](&writer, call, ((const struct target *)backend)->vector_bytes);
    const struct expr *expr = body_expr(body, 0);
    write_line(&writer, expr, "const tensor_i64 tensors[] = {");
    for (size_t i = 0; i < call->count; i++)
        write_line(&writer, expr, "    { %s },",
                   tensor_code(&writer, call->tensors[i], i >= call->operand_count));
    write_line(&writer, expr, "};");
    write_line(&writer, expr, "%s;", statement);
    write_line(&writer, NULL, "return 0;");
    return writer_finish(&writer);
}
