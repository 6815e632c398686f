#include "daemon/graph/fusion/overwrites.h"

#include "daemon/graph/ops/table/table.h"
#include "daemon/graph/prim/layout.h"

/* What is known of the memory of one value. */
struct memory {
    bool shared;                   /* with something that this module cannot follow */
    bool written_back;             /* of an input */
    bool read;                     /* by a prim that has been shown */
    const struct prim *write_back; /* that would store it, as it will finally be, in an input */
};

struct overwrites {
    struct fact *facts;
    struct memory *memories;
};

static struct memory *memory_of(const struct overwrites *overwrites, const struct prim *value)
{
    return &overwrites->memories[value->layout.base->id];
}

/* Any op but ATen's listed ones may return a view of an argument, or go on reading it. */
static bool shares_operands(const struct prim *prim)
{
    if (prim->kind != PRIM_HOST)
        return prim->kind == PRIM_INPUT;
    return !g_str_has_prefix(prim->call->target, "aten.") || !op_find(prim->call->target);
}

static void note_write_back(struct overwrites *overwrites, const struct prim *write_back)
{
    struct memory *input = memory_of(overwrites, write_back->operands[0]);
    input->shared |= input->written_back;
    input->written_back = true;
    if (write_back->whole)
        overwrites->memories[write_back->whole->id].write_back = write_back;
}

struct overwrites *overwrites_new(const struct program *program, struct fact *facts)
{
    struct arena *arena = program->graph->arena;
    struct overwrites *overwrites = ARENA_NEW(arena, struct overwrites, 1);
    *overwrites =
        (struct overwrites){ facts, ARENA_NEW(arena, struct memory, program->prims->len) };
    for (size_t id = 0; id < program->prims->len; id++) {
        const struct prim *prim = program->prims->pdata[id];
        if (prim->kind == PRIM_WRITE_BACK)
            note_write_back(overwrites, prim);
        for (size_t i = 0; i < prim->operand_count && shares_operands(prim); i++)
            memory_of(overwrites, prim)->shared = memory_of(overwrites, prim->operands[i])->shared =
                true;
    }
    return overwrites;
}

/* Any other use of the base is by a prim of its own, which can be computed beforehand. */
static bool takes_from_base(const struct prim *update, const struct prim *base)
{
    if (update->patch)
        return update->patch->value->layout.base == base;
    for (size_t i = 1; i < update->operand_count; i++)
        if (update->operands[i]->layout.base == base)
            return true;
    return false;
}

static bool may_overwrite(const struct overwrites *overwrites, const struct prim *update,
                          const struct prim *base)
{
    const struct memory *memory = memory_of(overwrites, base);
    if (overwrites->facts[base->id].once || memory->shared || memory->read ||
        takes_from_base(update, base) || !layout_has_strides(update, base->layout.strides))
        return false;
    if (base->kind != PRIM_INPUT)
        return updated_base(base) && base->region == update->region;
    const struct prim *write_back = memory_of(overwrites, update)->write_back;
    return write_back && write_back->operands[0]->layout.base == base;
}

void overwrites_decide(struct overwrites *overwrites, const struct prim *prim)
{
    const struct prim *base = updated_base(prim);
    if (!base || !may_overwrite(overwrites, prim, base))
        return;
    struct fact *facts = overwrites->facts;
    const struct prim *write_back = memory_of(overwrites, prim)->write_back;
    facts[prim->id].in_place = facts[prim->id].anchor = true;
    facts[base->id].overwritten = true;
    if (base->kind == PRIM_INPUT) {
        facts[write_back->id].in_place = true;
    } else {
        facts[base->id].anchor = true;
        memory_of(overwrites, base)->write_back = write_back;
    }
}

void overwrites_note_read(struct overwrites *overwrites, const struct prim *user,
                          const struct prim *operand)
{
    if (user->layout.base != user || user->kind == PRIM_WRITE_BACK)
        return;
    memory_of(overwrites, operand)->read = true;
    if (overwrites->facts[operand->layout.base->id].overwritten && !prim_is_effect(user))
        overwrites->facts[user->id].anchor = true;
}
