/* The list of prims, and the table that finds equal ones. */
#include <string.h>

#include "daemon/graph/prim/contract.h"
#include "daemon/graph/prim/intern.h"
#include "daemon/graph/prim/layout.h"

/* Every kernel that computes a prim lists its origins, so their number must not grow freely. */
enum {
    MAX_ORIGINS = 16
};

static uint64_t mix(uint64_t hash, uint64_t value)
{
    hash = (hash ^ value) * 0x9e3779b97f4a7c15;
    return hash ^ hash >> 32;
}

static guint prim_hash(gconstpointer key)
{
    const struct prim *prim = key;
    uint64_t hash = mix(mix(prim->kind, prim->region), (uint64_t)prim->op << 8 | prim->dtype);
    hash = mix(mix(hash, prim->integer), prim->size ? prim->size->id : 0);
    for (size_t i = 0; i < prim->operand_count; i++)
        hash = mix(hash, prim->operands[i]->id);
    for (size_t d = 0; d < prim->rank; d++)
        hash = mix(hash, prim->shape[d]->id);
    if (prim->kind == PRIM_STRIDED)
        hash = mix(hash, prim->layout.offset->id);
    return (guint)hash;
}

static gboolean prim_equal(gconstpointer left, gconstpointer right)
{
    const struct prim *a = left;
    const struct prim *b = right;
    if (a->kind != b->kind || a->region != b->region || a->dtype != b->dtype || a->op != b->op ||
        a->combine != b->combine || a->dims != b->dims || a->dim != b->dim ||
        a->integer != b->integer || a->size != b->size || a->step != b->step ||
        a->operand_count != b->operand_count || memcmp(a->order, b->order, sizeof a->order) != 0 ||
        !shape_equal(prim_shape(a), prim_shape(b)))
        return false;
    for (size_t i = 0; i < a->operand_count; i++)
        if (a->operands[i] != b->operands[i])
            return false;
    if (a->kind == PRIM_CONTRACT)
        return memcmp(a->contraction, b->contraction, sizeof *a->contraction) == 0;
    if (a->kind == PRIM_STORE)
        return layout_has_strides(a, b->layout.strides);
    return a->kind != PRIM_STRIDED ||
           (a->layout.offset == b->layout.offset && layout_has_strides(a, b->layout.strides));
}

struct program *program_new(const struct graph *graph)
{
    struct program *program = g_new0(struct program, 1);
    program->graph = graph;
    program->prims = g_ptr_array_new();
    program->inputs = g_array_new(false, false, sizeof(struct port));
    program->outputs = g_array_new(false, false, sizeof(struct port));
    program->interned = g_hash_table_new(prim_hash, prim_equal);
    return program;
}

void program_free(struct program *program)
{
    if (!program)
        return;
    g_ptr_array_unref(program->prims);
    g_array_unref(program->inputs);
    g_array_unref(program->outputs);
    g_hash_table_unref(program->interned);
    g_free(program);
}

void program_at(struct program *program, const struct node *origin)
{
    program->origin = origin;
}

const struct size *prim_numel(const struct program *program, const struct prim *prim)
{
    return size_product(program->graph->sizes, prim->shape, prim->rank);
}

bool prim_repeats_operand(const struct prim *prim, size_t i)
{
    for (size_t earlier = 0; prim->kind == PRIM_SCALAR && earlier < i; earlier++)
        if (prim->operands[earlier] == prim->operands[i])
            return true;
    return false;
}

static void add_origin(struct program *program, struct prim *prim, uint32_t node)
{
    size_t count = 0;
    for (const struct origin *origin = prim->origins; origin; origin = origin->next)
        if (origin->node == node || ++count == MAX_ORIGINS)
            return;
    struct origin *origin = ARENA_NEW(program->graph->arena, struct origin, 1);
    *origin = (struct origin){ node, prim->origins };
    prim->origins = origin;
}

void program_inherit(struct program *program, struct prim *prim, const struct prim *replaced)
{
    if (prim->region != replaced->region || prim_is_memory(prim))
        return;
    for (const struct origin *origin = replaced->origins; origin; origin = origin->next)
        add_origin(program, prim, origin->node);
}

struct prim *program_reuse(struct program *program, struct prim *prim)
{
    if (prim->region == program->origin->region && !prim_is_memory(prim) && !prim_is_leaf(prim))
        add_origin(program, prim, program->origin->index);
    return prim;
}

static void *copy_pointers(struct arena *arena, const void *pointers, size_t count)
{
    return count ? arena_copy(arena, pointers, count * sizeof(void *)) : NULL;
}

static bool is_fixed(const struct size *size)
{
    return !size || size_is_constant(size);
}

static bool has_fixed_sizes(const struct prim *prim)
{
    for (size_t d = 0; d < prim->rank; d++)
        if (!is_fixed(prim->shape[d]) || !is_fixed(prim->layout.strides[d]))
            return false;
    return is_fixed(prim->size) && is_fixed(prim->step) && is_fixed(prim->layout.offset);
}

static bool are_fixed(const struct port *ports, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        const struct port *port = &ports[i];
        bool may_hold_size = port->kind == PORT_LITERAL &&
                             (port->literal.kind == ARG_SIZE || port->literal.kind == ARG_LIST);
        if (port->kind == PORT_REAL || may_hold_size || !is_fixed(port->size) ||
            !are_fixed(port->items, port->count))
            return false;
    }
    return true;
}

/* Whether it gives the same whenever its operands are the same. */
static bool is_function(const struct prim *prim)
{
    if (prim->kind == PRIM_HOST)
        return prim->call->pure && are_fixed(prim->call->arguments, prim->call->argument_count);
    if (prim_is_effect(prim))
        return prim->kind == PRIM_ROUTINE;
    return prim->kind != PRIM_INPUT && prim->kind != PRIM_NUMBER;
}

static void assign_frozen(const struct program *program, struct prim *prim)
{
    prim->frozen = prim->kind == PRIM_INPUT && program->origin->frozen;
    prim->invariant = (prim->frozen || is_function(prim)) && has_fixed_sizes(prim);
    for (size_t i = 0; i < prim->operand_count; i++) {
        prim->invariant &= prim->operands[i]->invariant;
        prim->frozen |= prim->operands[i]->frozen;
    }
    prim->frozen &= prim->invariant;
}

struct prim *program_append(struct program *program, const struct prim *draft)
{
    struct arena *arena = program->graph->arena;
    struct prim *prim = arena_copy(arena, draft, sizeof *draft);
    prim->id = program->prims->len;
    prim->region = program->origin->region;
    prim->origins = NULL;
    prim->maker = program->origin->index;
    prim->shape = copy_pointers(arena, draft->shape, draft->rank);
    prim->operands = copy_pointers(arena, draft->operands, draft->operand_count);
    add_origin(program, prim, program->origin->index);
    layout_assign(program, prim);
    assign_frozen(program, prim);
    g_ptr_array_add(program->prims, prim);
    return prim;
}

static bool is_empty(const struct prim *prim)
{
    for (size_t d = 0; d < prim->rank; d++)
        if (size_is(prim->shape[d], 0))
            return true;
    return false;
}

/* Unrelated nodes make these in passing, so sharing one says nothing about where it came from. */
static bool is_incidental(const struct prim *prim)
{
    return prim_is_leaf(prim) || prim->kind == PRIM_EXPAND || prim->kind == PRIM_SOFT_CAST;
}

struct prim *program_intern(struct program *program, const struct prim *draft)
{
    if (draft->kind != PRIM_CONSTANT && draft->kind != PRIM_STRIDED && is_empty(draft))
        return prim_integer(program, draft->dtype, prim_shape(draft), 0);

    struct prim key = *draft;
    key.region = program->origin->region;
    struct prim *prim = g_hash_table_lookup(program->interned, &key);
    if (!prim) {
        prim = program_append(program, draft);
        g_hash_table_add(program->interned, prim);
        return prim;
    }
    prim->maker = program->origin->index;
    if (!is_incidental(prim))
        return program_reuse(program, prim);
    if (prim->origins && prim->origins->node != program->origin->index)
        prim->origins = NULL;
    return prim;
}
