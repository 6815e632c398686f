#include "daemon/graph/passes/helpers/copies.h"

#include "daemon/graph/ops/table/table.h"

bool copies_only_if_needed(const struct node *node, const struct type *base)
{
    const struct op *op = node->kind == NODE_CALL ? op_find(node->target) : NULL;
    if (!op || op->twin || op->def->write_back != WRITE_BACK_RESHAPE || !node->type ||
        node->type->dtype != base->dtype)
        return false;
    int position = op_parameter_index(op, "copy");
    const struct arg *forced = position < 0 ? NULL : node_arg(node, position, "copy");
    return !forced || forced->kind != ARG_BOOL || !forced->integer;
}

void copies_track(struct aliases *aliases, struct tensor *root, const struct tensor *base)
{
    if (!copies_only_if_needed(root->source, type_of_tensor(base)))
        return;
    if (!base->root->family)
        base->root->family = ARENA_NEW(aliases->graph->arena, struct family, 1);
    root->family = base->root->family;
    root->writes_seen = root->family->writes;
    root->copied_from = type_of_tensor(base);
}

void copies_note_write(struct tensor *root)
{
    struct family *family = root->family;
    if (!family)
        return;
    family->writes++;
    root->writes_seen++;
    if (root->copied_from && root->version == 0) {
        root->next_changed = family->changed;
        family->changed = root;
    }
}

/* The results of these four are conditions on sizes. */
static const struct size *is_one(const struct size *size)
{
    return size_eq(size, size_constant(size->pool, 1));
}

static const struct size *strides_differ(struct size_pool *pool, const struct type *type,
                                         const struct size *const *wanted)
{
    const struct size *strides[GRAPH_MAX_RANK], *differ = size_constant(pool, 0);
    type_strides(type, strides);
    for (size_t d = 0; d < type->rank; d++)
        differ = size_max(
            differ, size_min(size_not(is_one(type->sizes[d])), size_ne(strides[d], wanted[d])));
    return differ;
}

/* Whether a step along `dim` is other than a step past the end of the next dimension that counts.
 */
static const struct size *breaks_after(struct size_pool *pool, const struct type *type, size_t dim)
{
    const struct size *strides[GRAPH_MAX_RANK], *breaks = size_constant(pool, 0);
    type_strides(type, strides);
    for (size_t d = type->rank; --d > dim;) {
        const struct size *unit = is_one(type->sizes[d]);
        const struct size *gap = size_ne(strides[dim], size_mul(type->sizes[d], strides[d]));
        breaks = size_max(size_min(unit, breaks), size_min(size_not(unit), gap));
    }
    return size_min(size_not(is_one(type->sizes[dim])), breaks);
}

/* Whether a dimension of `to` lies across a break in `from`. */
static const struct size *straddles(struct size_pool *pool, const struct type *from,
                                    const struct type *to)
{
    const struct size *any = size_constant(pool, 0);
    for (size_t d = 0; d < from->rank; d++) {
        const struct size *inner = size_product(pool, from->sizes + d + 1, from->rank - d - 1);
        const struct size *inside = breaks_after(pool, from, d);
        for (size_t e = 1; e < to->rank; e++)
            inside =
                size_min(inside, size_ne(inner, size_product(pool, to->sizes + e, to->rank - e)));
        any = size_max(any, inside);
    }
    return any;
}

static const struct size *eager_copies(struct size_pool *pool, const struct tensor *copy)
{
    const struct type *from = copy->copied_from, *to = type_of_tensor(copy);
    const struct size *wanted[GRAPH_MAX_RANK];
    if (node_calls(copy->source, "aten.ravel.default"))
        contiguous_strides(from->sizes, from->rank, wanted);
    else if (op_row_has_parameter(op_find(copy->source->target), "memory_format"))
        type_strides(to, wanted);
    else
        return straddles(pool, from, to);
    return strides_differ(pool, from, wanted);
}

static void require_copy(struct aliases *aliases, struct tensor *copy)
{
    struct graph *graph = aliases->graph;
    const struct type *type = copy->copied_from;
    if (!type)
        return;
    const struct size *is_empty = size_eq(size_product(graph->sizes, type->sizes, type->rank),
                                          size_constant(graph->sizes, 0));
    const struct size *harmless = size_max(is_empty, eager_copies(graph->sizes, copy));
    copy->copied_from = NULL;
    if (size_is(harmless, 1))
        return;
    const char *message = arena_printf(
        graph->arena,
        "at these sizes eager's %s gives a view, which a write would show through, but it was "
        "compiled as a copy; use view or clone, or fix the sizes",
        copy->source->target);
    GRAPH_CALL(graph, "aten._assert_scalar.default", NULL, &copy->source->meta, arg_size(harmless),
               arg_text(ARG_STRING, message));
}

/* A write to an ancestor would come through the root's own copy; any other, through the writer's.
 */
void copies_check(struct aliases *aliases, struct tensor *root)
{
    struct family *family = root->family;
    if (!family || root->writes_seen == family->writes)
        return;
    root->writes_seen = family->writes;
    require_copy(aliases, root);
    for (; family->changed; family->changed = family->changed->next_changed)
        require_copy(aliases, family->changed);
}
