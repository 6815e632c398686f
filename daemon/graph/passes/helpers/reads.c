#include "daemon/graph/passes/helpers/reads.h"

#include "daemon/graph/ops/declared.h"
#include "daemon/graph/ops/host.h"
#include "daemon/graph/passes/helpers/walk.h"
#include "shared/scope.h"

/* The prims that were made for a node, or for the tuple that it is an item of. */
struct prim_range {
    size_t begin, end;
};

struct search {
    struct lowering lw; /* first, so that a step can find the rest */
    const struct graph *graph;
    struct arena *arena; /* of the result */
    struct reads *reads;
    struct prim_range *ranges; /* by the index of a node */
    GHashTable *owners;        /* struct storage -> its base */
    GHashTable *seen;          /* prims, by the current node */
    GPtrArray *pending, *found;
};

static void visit(struct search *search, struct prim *prim)
{
    if (g_hash_table_add(search->seen, prim))
        g_ptr_array_add(search->pending, prim);
}

static void note_work(struct reads *reads, const struct prim *prim)
{
    if (prim->kind == PRIM_CHECK)
        return;
    reads->is_elementwise &= prim_is_leaf(prim) || prim_is_view(prim) ||
                             prim_def(prim->kind)->class == CLASS_ELEMENTWISE ||
                             prim->kind == PRIM_CONCAT;
    reads->needs_memory |= prim->kind == PRIM_CONTRACT || prim->kind == PRIM_DEPTHWISE ||
                           prim->kind == PRIM_ROUTINE || prim->kind == PRIM_HOST;
    reads->must_run |=
        prim->kind == PRIM_ITEM ||
        (prim->kind == PRIM_HOST && (!prim->call->pure || host_binds_symbols(prim->call)));
}

/* From the node's value, which may be null, and from its effects. */
static void follow_prims(struct search *search, struct prim *value)
{
    size_t index = search->lw.node->index;
    struct reads *reads = &search->reads[index];
    g_hash_table_remove_all(search->seen);
    g_ptr_array_set_size(search->found, 0);
    if (value)
        visit(search, value);
    for (size_t id = search->ranges[index].begin; id < search->ranges[index].end; id++) {
        struct prim *prim = search->lw.program->prims->pdata[id];
        if (prim_is_effect(prim))
            visit(search, prim);
    }

    reads->is_elementwise = true;
    while (search->pending->len > 0) {
        struct prim *prim = g_ptr_array_steal_index(search->pending, search->pending->len - 1);
        if (prim->kind == PRIM_INPUT) {
            g_ptr_array_add(search->found, search->graph->nodes[prim->origins->node]);
            continue;
        }
        note_work(reads, prim);
        for (size_t i = 0; i < prim->operand_count; i++)
            visit(search, prim->operands[i]);
    }
    reads->count = search->found->len;
    reads->bases = arena_copy(search->arena, search->found->pdata, reads->count * sizeof(void *));
}

static struct value *as_input(struct lowering *lw, const struct value *value)
{
    struct node input = { .index = lw->node->index, .type = type_of(lw, value) };
    program_at(lw->program, &input);
    struct port port = program_input(lw->program);
    program_at(lw->program, lw->node);
    return value_of_port(lw, &port);
}

static void search_node(struct lowering *lw)
{
    struct search *search = (struct search *)lw;
    const struct node *node = lw->node;
    struct prim_range *range = &search->ranges[node->index];
    range->begin = lw->program->prims->len;
    lower_node(lw);
    range->end = lw->program->prims->len;
    if (node_calls(node, "operator.getitem"))
        *range = search->ranges[node->args[0].node->index];

    struct value **value = &lw->values[node->index];
    struct reads *reads = &search->reads[node->index];
    bool has_memory = *value && is_tensor(*value);
    if (has_memory && (reads->base = g_hash_table_lookup(search->owners, (*value)->storage)))
        return;
    if (!node_is_input(node)) {
        follow_prims(search, *value ? (*value)->prim : NULL);
        if (has_memory || (*value && (*value)->prim && !node->meta.backward))
            *value = as_input(lw, *value);
    }
    if (has_memory) {
        reads->base = node;
        g_hash_table_insert(search->owners, (*value)->storage, (void *)node);
    }
}

static void search_clear(struct search *search)
{
    lowering_clear(&search->lw);
}

struct reads *graph_find_reads(const struct graph *graph, struct arithmetic arithmetic,
                               struct arena *arena, struct error *err)
{
    CLEANUP(search_clear) struct search search = { .graph = graph, .arena = arena };
    struct lowering *lw = &search.lw;
    lowering_init_for_types(lw, graph, err);
    lw->program->arithmetic = arithmetic;
    search.reads = ARENA_NEW(arena, struct reads, graph->count);
    search.ranges = ARENA_NEW(lw->arena, struct prim_range, graph->count);
    search.owners = arena_table(lw->arena, NULL, NULL);
    search.seen = arena_table(lw->arena, NULL, NULL);
    search.pending = arena_list(lw->arena);
    search.found = arena_list(lw->arena);
    for (size_t i = 0; i + 1 < graph->count; i++) {
        if (!lowering_step(lw, graph->nodes[i], search_node))
            return NULL;
    }
    return search.reads;
}
