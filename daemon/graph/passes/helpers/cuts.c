#include "daemon/graph/passes/helpers/cuts.h"

#include <string.h>

#include "daemon/graph/ops/table/families.h"

static bool calls(const struct op_call *call, const char *target)
{
    return strcmp(call->op->target, target) == 0;
}

bool is_cut(const struct op_call *call)
{
    return calls(call, "aten.select.int") || calls(call, "aten.narrow.default") ||
           calls(call, "aten.slice.Tensor");
}

static struct span span_of_cut(struct lowering *lw, const struct op_call *call,
                               const struct size *size)
{
    if (calls(call, "aten.slice.Tensor"))
        return span_of_slice(lw, call, size);
    const struct size *one = constant(lw, 1);
    return (struct span){ size_from_end(as_size(lw, call->values[2]), size), one,
                          is_none(ARG("length")) ? one : as_size(lw, ARG("length")) };
}

static const struct size *span_end(struct span span)
{
    return size_add(span.start, size_mul(span.length, span.step));
}

static void add_span(GArray *spans, struct span span)
{
    struct span *last = spans->len ? &g_array_index(spans, struct span, spans->len - 1) : NULL;
    if (last && last->step == span.step && span_end(*last) == span.start)
        last->length = size_add(last->length, span.length);
    else
        g_array_append_val(spans, span);
}

static struct value *positions_in(struct lowering *lw, const GArray *spans)
{
    struct value *runs = value_list(lw, spans->len);
    for (size_t i = 0; i < spans->len; i++) {
        struct span span = g_array_index(spans, struct span, i);
        runs->items[i] = CALL(lw, "arange", value_size(lw, span.start),
                              value_size(lw, span_end(span)), value_size(lw, span.step));
    }
    return CALL(lw, "cat", runs);
}

struct value *gradient_from_cuts(struct lowering *lw, const struct cut *cuts, size_t dim)
{
    struct shape shape = prim_shape(cuts->call->values[0]->prim);
    struct value *along = value_int(lw, dim), *sizes = value_shape(lw, shape);
    GArray *spans = arena_array(lw->arena, sizeof(struct span));
    GPtrArray *parts = arena_list(lw->arena);
    for (const struct cut *cut = cuts; cut; cut = cut->next) {
        if (as_dim(lw, call_arg(lw, cut->call, "dim"), shape.rank) != dim)
            continue;
        add_span(spans, span_of_cut(lw, cut->call, shape.sizes[dim]));
        bool lacks_dim = cut->gradient->prim->rank < shape.rank;
        g_ptr_array_add(parts,
                        lacks_dim ? CALL(lw, "unsqueeze", cut->gradient, along) : cut->gradient);
    }
    if (parts->len == 0)
        return value_none(lw);

    struct value *list = value_list(lw, parts->len);
    memcpy(list->items, parts->pdata, parts->len * sizeof *list->items);
    struct value *joined = CALL(lw, "cat", list, along);
    if (spans->len > 1)
        return CALL(lw, "index_add", CALL(lw, "new_zeros", joined, sizes), along,
                    positions_in(lw, spans), joined);
    struct span span = g_array_index(spans, struct span, 0);
    return CALL(lw, "slice_backward", joined, sizes, along, value_size(lw, span.start),
                value_size(lw, span_end(span)), value_size(lw, span.step));
}
