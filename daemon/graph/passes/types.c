#include "daemon/graph/passes/types.h"

#include "daemon/graph/passes/lower.h"

/* PyTorch prints no type for an op with several results, but does for each getitem of it. */
static void type_tuples(struct graph *graph)
{
    g_autoptr(GHashTable) tuples =
        g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)g_ptr_array_unref);
    size_t room = GRAPH_MAX_NODES; /* so that vast indexes cannot take all memory */
    for (size_t i = graph->count; i-- > 0;) {
        struct node *node = graph->nodes[i];
        GPtrArray *items = g_hash_table_lookup(tuples, node);
        if (items && !node->type)
            node->type = type_tuple(graph, (const struct type **)items->pdata, items->len);
        if (!node_calls(node, "operator.getitem") || !node->type)
            continue;

        items = g_hash_table_lookup(tuples, node->args[0].node);
        if (!items)
            g_hash_table_insert(tuples, node->args[0].node, items = g_ptr_array_new());
        int64_t index = node->args[1].integer;
        size_t missing = index < items->len ? 0 : index + 1 - items->len;
        if (missing > room)
            continue;
        room -= missing;
        g_ptr_array_set_size(items, items->len + missing);
        items->pdata[index] = (void *)node->type;
    }
}

/* A document may have it the other way round. */
static void type_items(struct graph *graph)
{
    for (size_t i = 0; i < graph->count; i++) {
        struct node *node = graph->nodes[i];
        if (node->type || !node_calls(node, "operator.getitem"))
            continue;
        const struct type *tuple = node->args[0].node->type;
        if (tuple && (size_t)node->args[1].integer < tuple->count)
            node->type = tuple->items[node->args[1].integer];
    }
}

bool graph_complete_types(struct graph *graph, struct error *err)
{
    type_items(graph);
    type_tuples(graph);
    return graph_infer_types(graph, err);
}

bool graph_check_types(struct graph *graph, struct error *err)
{
    g_autofree const struct type **stated = g_new0(const struct type *, graph->count);
    for (size_t i = 0; i < graph->count; i++)
        stated[i] = graph->nodes[i]->type;
    if (!graph_complete_types(graph, err))
        return false;
    for (size_t i = 0; i < graph->count; i++) {
        struct node *node = graph->nodes[i];
        if (stated[i] || !node->type || node->type->kind == TYPE_TUPLE ||
            node->type->kind == TYPE_NONE)
            node->type = stated[i];
    }
    return true;
}
