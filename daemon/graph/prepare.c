#include "daemon/graph/prepare.h"

#include <string.h>

#include "daemon/graph/format/document.h"
#include "daemon/graph/format/text.h"
#include "daemon/graph/ir/verify.h"
#include "daemon/graph/passes/differentiate.h"
#include "daemon/graph/passes/functionalize.h"
#include "daemon/graph/passes/lower.h"

struct input {
    const char *text;
    size_t size;
};

static struct input input_of(const Pb__GraphSpec *spec)
{
    static const char byte_order_mark[] = "\xef\xbb\xbf";
    struct input input = { spec->text.len > 0 ? (const char *)spec->text.data : "",
                           spec->text.len };
    size_t length = strlen(byte_order_mark);
    if (input.size >= length && memcmp(input.text, byte_order_mark, length) == 0)
        return (struct input){ input.text + length, input.size - length };
    return input;
}

static bool is_document(struct input input)
{
    size_t at = 0;
    while (at < input.size && g_ascii_isspace(input.text[at]))
        at++;
    static const char definition[] = "def forward(";
    return at < input.size && input.text[at] == '{' &&
           (memmem(input.text, input.size, "\"nodes\"", strlen("\"nodes\"")) ||
            !memmem(input.text, input.size, definition, strlen(definition)));
}

/* Numbers the forward calls of a graph that has no seq_nr, so that later nodes can share them. */
static struct graph *with_seq_nrs(struct graph *graph)
{
    for (size_t i = 0; graph && i < graph->count; i++) {
        if (graph->nodes[i]->meta.seq_nr != NO_SEQ_NR)
            return graph;
    }
    for (size_t i = 0, next = 0; graph && i < graph->count; i++) {
        struct node *node = graph->nodes[i];
        if (node->kind == NODE_CALL && !node->meta.backward)
            node->meta.seq_nr = next++;
    }
    return graph;
}

static struct graph *read_graph(const Pb__GraphSpec *spec, const struct steering *steering,
                                struct error *err)
{
    struct input input = input_of(spec);
    struct graph_choice choice = { spec->graph, spec->has_rank ? (int64_t)spec->rank : ANY_RANK };
    if (!is_document(input))
        return with_seq_nrs(text_read(input.text, input.size, choice, steering, err));
    if (choice.number > 1 || choice.rank != ANY_RANK) {
        error_set(err, ERR_INPUT, "a JSON document holds one graph, of no rank");
        return NULL;
    }
    struct graph *graph = document_read(input.text, input.size, err);
    return spec->joint ? with_seq_nrs(graph) : graph;
}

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

static bool infer_types(struct graph *graph, struct error *err)
{
    type_items(graph);
    type_tuples(graph);
    return graph_infer_types(graph, err);
}

static bool replace(struct graph **graph, struct graph *next)
{
    graph_free(*graph);
    *graph = next;
    return next != NULL;
}

/* A graph that is only printed keeps its types as they were stated, and gains missing ones. */
static bool check_types(struct graph *graph, struct error *err)
{
    g_autofree const struct type **stated = g_new0(const struct type *, graph->count);
    for (size_t i = 0; i < graph->count; i++)
        stated[i] = graph->nodes[i]->type;
    if (!infer_types(graph, err))
        return false;
    for (size_t i = 0; i < graph->count; i++) {
        struct node *node = graph->nodes[i];
        if (stated[i] || !node->type || node->type->kind == TYPE_TUPLE ||
            node->type->kind == TYPE_NONE)
            node->type = stated[i];
    }
    return true;
}

static bool transform(struct graph **graph, const Pb__GraphSpec *spec, struct error *err)
{
    if (!infer_types(*graph, err))
        return false;
    if (graph_has_writes(*graph) && !replace(graph, graph_functionalize(*graph, err)))
        return false;
    if (!spec->joint)
        return true;
    enum gradient_sums sums =
        spec->annotate_gradient_sums ? GRADIENT_SUMS_ANNOTATED : GRADIENT_SUMS_BARE;
    return replace(graph, graph_differentiate(*graph, sums, err)) && graph_infer_types(*graph, err);
}

struct graph *graph_prepare(const Pb__GraphSpec *spec, enum graph_purpose purpose,
                            struct error *err)
{
    struct steering steering = { spec->n_split_on, spec->split_on, spec->n_only, spec->only };
    bool transformed = purpose == GRAPH_TO_COMPILE || spec->functionalize || spec->joint;
    AUTO_GRAPH struct graph *graph = read_graph(spec, &steering, err);
    bool done = graph && graph_verify(graph, err) &&
                (transformed ? transform(&graph, spec, err) : check_types(graph, err)) &&
                graph_assign_regions(graph, &steering, err);
    return done ? g_steal_pointer(&graph) : NULL;
}

char *graph_list(const Pb__GraphSpec *spec, struct error *err)
{
    struct input input = input_of(spec);
    if (is_document(input))
        return g_strdup("  1  line 1: a JSON document\n");
    AUTO_ARENA struct arena *arena = arena_new();
    const struct listing *listing = listing_new(arena, input.text, input.size, err);
    if (!listing)
        return NULL;
    GString *out = g_string_new(NULL);
    listing_describe(listing, out);
    return g_string_free(out, false);
}
