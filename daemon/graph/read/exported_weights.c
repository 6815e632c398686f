/* An exported program lists every weight under each of its names, used or not. */
#include "daemon/graph/read/exported_reader.h"

struct pass {
    struct graph *graph;
    GHashTable *used;  /* attributes of the source, by their paths */
    struct node **map; /* by source index */
};

static void add_group(struct pass *pass, const json_t *group)
{
    struct node *first = NULL, *last = NULL;
    int64_t first_offset = 0;
    for (size_t i = 0; i < json_array_size(group); i++) {
        const json_t *member = json_array_get(group, i);
        const char *path = json_string_value(json_array_get(member, 0));
        const struct node *node = path ? g_hash_table_lookup(pass->used, path) : NULL;
        int64_t offset = json_integer_value(json_array_get(member, 1));
        if (!node || pass->map[node->index] || offset < first_offset)
            continue;
        if (last && last->alias_offset == offset - first_offset &&
            type_same_layout(last->type, node->type)) {
            pass->map[node->index] = last;
            continue;
        }
        last = pass->map[node->index] = graph_copy_node(pass->graph, node, pass->map);
        first_offset = first ? first_offset : offset;
        last->alias_of = first;
        last->alias_offset = offset - first_offset;
        first = first ? first : last;
    }
}

struct graph *exported_settle_weights(const struct graph *graph, const json_t *shared_weights)
{
    g_autofree bool *is_used = g_new0(bool, graph->count);
    g_autofree struct node **map = g_new0(struct node *, graph->count);
    g_autoptr(GHashTable) used = g_hash_table_new(g_str_hash, g_str_equal);
    struct pass pass = { graph_derive(graph), used, map };
    for (size_t i = graph->count; i-- > 0;) {
        struct node *node = graph->nodes[i];
        node_mark_operands(node, is_used);
        if (node->kind == NODE_ATTRIBUTE && is_used[i])
            g_hash_table_insert(used, (char *)node->target, node);
    }

    size_t i = 0;
    for (; graph->nodes[i]->kind == NODE_PLACEHOLDER; i++)
        map[i] = graph_copy_node(pass.graph, graph->nodes[i], map);
    for (size_t g = 0; g < json_array_size(shared_weights); g++)
        add_group(&pass, json_array_get(shared_weights, g));
    for (; i < graph->count; i++) {
        if (!map[i] && (is_used[i] || graph->nodes[i]->kind != NODE_ATTRIBUTE))
            map[i] = graph_copy_node(pass.graph, graph->nodes[i], map);
    }
    return pass.graph;
}
