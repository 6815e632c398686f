#include "daemon/graph/fusion/once.h"

#include "daemon/graph/prim/layout.h"

enum {
    SMALL_VALUE = 32 << 10 /* bytes; it is kept however little it is made from */
};

static double bytes_of(const struct program *program, const struct prim *prim)
{
    return size_estimate(prim_numel(program, prim)) * dtype_def(prim->dtype)->size;
}

/* Such a value is an expanded form of a weight, which is meant to stay small in memory. */
static bool is_expansion(const struct program *program, const struct prim *value,
                         double source_bytes)
{
    double bytes = bytes_of(program, value);
    return bytes > SMALL_VALUE && bytes >= 2 * source_bytes;
}

static bool is_mere_expansion(const struct program *program, const struct prim *value)
{
    const struct prim *source = value;
    while (source->kind == PRIM_STORE || is_transparent(source))
        source = source->operands[0];
    return is_expansion(program, value, bytes_of(program, source));
}

/* The caller owns an output, and may change it. */
static void exclude_output(const struct port *port, struct fact *facts)
{
    for (size_t i = 0; port->kind == PORT_LIST && i < port->count; i++)
        exclude_output(&port->items[i], facts);
    if (port->kind != PORT_TENSOR)
        return;
    const struct prim *base = port->value->layout.base;
    if (base->kind == PRIM_RESULT)
        facts[base->operands[0]->id].once = false;
    else if (base->kind != PRIM_INPUT)
        facts[base->id].once = false;
}

/* A host op takes its arguments from memory, which a mere expansion gets only for the call. */
static void exclude_arguments(const struct program *program, const struct prim *host,
                              struct fact *facts)
{
    for (size_t i = 0; i < host->operand_count; i++) {
        const struct prim *base = host->operands[i]->layout.base;
        if (!base->frozen || !is_mere_expansion(program, base))
            continue;
        for (; base->kind == PRIM_STORE || is_transparent(base); base = base->operands[0])
            facts[base->id].once = false;
    }
}

void find_once(const struct program *program, struct fact *facts)
{
    struct prim *const *prims = (struct prim *const *)program->prims->pdata;
    size_t count = program->prims->len;
    bool has_weights = false;
    for (size_t id = 0; id < count; id++)
        has_weights |= prims[id]->frozen;
    if (!has_weights)
        return;

    for (size_t id = 0; id < count; id++) {
        const struct prim *prim = prims[id];
        facts[id].once = prim->invariant && !(prim->call && host_binds_symbols(prim->call));
        if (prim->kind == PRIM_HOST && !facts[id].once)
            exclude_arguments(program, prim, facts);
        if (prim->kind == PRIM_RESULT && !prim->invariant)
            facts[prim->operands[0]->id].once = false;
    }
    for (size_t i = 0; i < program->outputs->len; i++)
        exclude_output(&g_array_index(program->outputs, struct port, i), facts);
    for (size_t id = 0; id < count; id++)
        for (size_t i = 0; i < prims[id]->operand_count; i++)
            facts[id].once &= facts[prims[id]->operands[i]->id].once;
}

/* The size of all the memory that computing the value reads. */
static double source_bytes(const struct program *program, const struct fact *facts,
                           const struct prim *value, GHashTable *seen)
{
    if (!g_hash_table_add(seen, (gpointer)value))
        return 0;
    if (is_read(facts, value))
        return bytes_of(program, value);
    double bytes = 0;
    for (size_t i = 0; i < value->operand_count; i++)
        bytes += source_bytes(program, facts, value->operands[i], seen);
    return bytes;
}

/* Inside an expansion only what is broadcast is kept, such as the scales of quantized weights.
 * Arithmetic on positions alone is not `frozen`, and stays where index analysis can see it. */
static void keep(const struct program *program, struct fact *facts, const struct prim *value,
                 bool inside_expansion)
{
    if (!value->frozen || is_read(facts, value))
        return;
    if (is_transparent(value)) {
        keep(program, facts, value->operands[0], inside_expansion && value->kind != PRIM_EXPAND);
        return;
    }
    g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);
    if (!inside_expansion &&
        !is_expansion(program, value, source_bytes(program, facts, value, seen))) {
        facts[value->id].anchor = true;
        return;
    }
    for (size_t i = 0; i < value->operand_count; i++)
        if (!prim_repeats_operand(value, i))
            keep(program, facts, value->operands[i], true);
}

void keep_frozen_operands(const struct program *program, struct fact *facts,
                          const struct prim *user)
{
    for (size_t i = 0; i < user->operand_count && !facts[user->id].once; i++)
        if (facts[user->operands[i]->id].once)
            keep(program, facts, user->operands[i], false);
}
