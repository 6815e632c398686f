#include "daemon/graph/passes/saving.h"

#include "daemon/graph/prim/layout.h"

enum {
    MAX_RECOMPUTED = 32 /* nodes that one value may take to compute again, with its sources */
};

/* A saved value is written once and read once. A source that is saved only to compute it again
 * counts for a little more, so that work is repeated only where that gains something. */
static const double saved_traffic = 2, new_source_weight = 1.25;

/* What a product reads must be stored again, so that pays only for a value that repeats its source,
 * as shared heads of attention do. */
static const double stored_again_share = 0.5;

static double bytes_of(const struct node *node)
{
    double bytes = dtype_def(node->type->dtype)->size;
    for (size_t d = 0; d < node->type->rank; d++)
        bytes *= size_estimate(node->type->sizes[d]);
    return bytes;
}

bool *saving_find_live(const struct saving *saving, const struct backward_pass *pass,
                       bool recomputes, struct arena *arena)
{
    const struct graph *graph = saving->joint->graph;
    bool *live = ARENA_NEW(arena, bool, graph->count);
    for (size_t i = 0; i < saving->input_count; i++) {
        if (pass->gradients[i].kind == ARG_NODE)
            live[saving->reads[pass->gradients[i].node->index].base->index] = true;
    }
    for (size_t i = pass->end; i-- > 0;) {
        const struct reads *reads = &saving->reads[i];
        bool forward = is_forward(saving, graph->nodes[i]);
        live[i] |= !forward && i >= pass->begin && reads->must_run;
        if (!live[i] || (forward && (!recomputes || saving->saved[i])))
            continue;
        for (size_t k = 0; k < reads->count; k++)
            live[reads->bases[k]->index] = true;
    }
    return live;
}

/* A value, the elementwise ones that it is made from, and the sources of those. */
struct ancestry {
    const struct node *nodes[MAX_RECOMPUTED];
    size_t count;
};

static bool is_source(const struct saving *saving, const struct node *node)
{
    return saving->saved[node->index] || !saving->reads[node->index].is_elementwise;
}

static bool add_ancestor(struct ancestry *ancestry, const struct node *node)
{
    for (size_t i = 0; i < ancestry->count; i++) {
        if (ancestry->nodes[i] == node)
            return true;
    }
    if (ancestry->count == MAX_RECOMPUTED)
        return false;
    ancestry->nodes[ancestry->count++] = node;
    return true;
}

static bool find_ancestry(const struct saving *saving, const struct node *node,
                          struct ancestry *ancestry)
{
    *ancestry = (struct ancestry){ { node }, 1 };
    for (size_t i = 0; i < ancestry->count; i++) {
        const struct reads *reads = &saving->reads[ancestry->nodes[i]->index];
        for (size_t k = 0; !is_source(saving, ancestry->nodes[i]) && k < reads->count; k++) {
            if (!add_ancestor(ancestry, reads->bases[k]))
                return false;
        }
    }
    return true;
}

static bool is_worth_recomputing(const struct saving *saving, const struct ancestry *ancestry,
                                 bool needs_memory)
{
    double read = 0, written = 0, own = bytes_of(ancestry->nodes[0]);
    for (size_t i = 1; i < ancestry->count; i++) {
        const struct node *node = ancestry->nodes[i];
        if (!is_source(saving, node))
            continue;
        read += bytes_of(node);
        if (!saving->saved[node->index] && (!node_is_input(node) || saving->changed[node->index]))
            written += bytes_of(node);
    }
    return needs_memory ? read <= stored_again_share * own
                        : read + new_source_weight * written <= saved_traffic * own;
}

static void choose(struct saving *saving, const struct node *node, bool needs_memory)
{
    struct ancestry ancestry;
    bool is_stored_anyway = saving->seen_at[node->index];
    if (is_stored_anyway || is_source(saving, node) || !find_ancestry(saving, node, &ancestry) ||
        !is_worth_recomputing(saving, &ancestry, needs_memory)) {
        saving->saved[node->index] = true;
        return;
    }
    for (size_t i = 1; i < ancestry.count; i++)
        saving->saved[ancestry.nodes[i]->index] = is_source(saving, ancestry.nodes[i]);
}

/* In the forward's order, so that all that a value could be made from is decided before it. */
void saving_choose(struct saving *saving, struct arena *arena)
{
    const struct graph *graph = saving->joint->graph;
    saving->saved = ARENA_NEW(arena, bool, graph->count);
    saving->needed = saving_find_live(saving, &saving->joint->all, false, arena);

    bool *needs_memory = ARENA_NEW(arena, bool, graph->count);
    for (size_t i = 0; i < graph->count; i++) {
        const struct reads *reads = &saving->reads[i];
        if (!saving->needed[i] || is_forward(saving, graph->nodes[i]))
            continue;
        for (size_t k = 0; k < reads->count; k++)
            needs_memory[reads->bases[k]->index] |= reads->needs_memory;
    }
    for (size_t i = 0; i < graph->count; i++) {
        if (saving->needed[i] && is_forward(saving, graph->nodes[i]))
            choose(saving, graph->nodes[i], needs_memory[i]);
    }
}
