#include "daemon/graph/fusion/anchors.h"

#include <math.h>

#include "daemon/graph/fusion/once.h"
#include "daemon/graph/fusion/overwrites.h"
#include "daemon/graph/prim/layout.h"

enum {
    CHEAP_COST = 8,        /* of a value that is computed again rather than kept */
    TRIVIAL_COST = 5,      /* the same, where a broadcast computes it for every element */
    MAX_TREE = 200,        /* prims in one task */
    MAX_INLINE_PIECES = 4, /* of a concatenation that is computed by selecting a piece... */
    MAX_INLINE_COST = 40,  /* ...which costs as much as all of them together */
    ROUNDING_COST = 4,
    SHORT_ROW = 32,
};

/* How a prim is used, and what it takes to compute one element from anchors and inputs. */
struct usage {
    uint32_t users;
    double visits;           /* how often each element would be computed, broadcasts aside */
    double reuse;            /* for how many elements in a row its broadcasts compute it once */
    const struct prim *copy; /* a reshape of it that is stored */
    bool claimed;            /* its memory already serves a store, or belongs to the caller */
    bool complete;           /* every element is sure to be computed */
    size_t cost;
    size_t weight;
    size_t bytes;
};

struct analysis {
    const struct program *program;
    struct prim *const *prims;
    struct fact *facts;
    struct usage *usage;
    struct overwrites *overwrites;
};

bool is_read(const struct fact *facts, const struct prim *prim)
{
    const struct fact *fact = &facts[prim->id];
    if (fact->adopted)
        return fact->adopted != prim->operands[0]->layout.base;
    return prim_is_memory(prim) || prim->kind == PRIM_STRIDED ||
           (fact->anchor && !prim_is_leaf(prim));
}

const struct prim *base_in_memory(const struct fact *facts, const struct prim *prim)
{
    prim = prim->layout.base;
    return facts[prim->id].adopted ? facts[prim->id].adopted : prim;
}

static void require_memory(struct analysis *analysis, const struct prim *value)
{
    const struct prim *base = value->layout.base;
    analysis->usage[base->id].complete = true;
    analysis->facts[base->id].stored = true;
    analysis->facts[base->id].anchor |= !prim_is_memory(base);
}

static void require_outputs(struct analysis *analysis, const struct port *ports, size_t count)
{
    for (const struct port *port = ports; port < ports + count; port++) {
        if (port->kind == PORT_LIST)
            require_outputs(analysis, port->items, port->count);
        if (port->kind != PORT_TENSOR && port->kind != PORT_REAL)
            continue;
        const struct prim *base = port->value->layout.base;
        analysis->facts[port->value->id].live = true;
        analysis->usage[base->id].claimed = true;
        analysis->usage[base->id].users += base->kind != PRIM_INPUT;
        require_memory(analysis, port->value);
    }
}

static bool must_run(const struct prim *prim)
{
    return prim->kind == PRIM_HOST ? !prim->call->pure || host_binds_symbols(prim->call)
                                   : prim_is_effect(prim) && !prim->routine;
}

static double fraction(const struct program *program, const struct prim *part,
                       const struct prim *whole)
{
    return size_estimate(prim_numel(program, part)) /
           fmax(size_estimate(prim_numel(program, whole)), 1);
}

/* What another region computes reaches this one through memory. */
static void separate_regions(struct analysis *analysis, const struct prim *user,
                             const struct prim *operand)
{
    if (operand->region == user->region)
        return;
    operand = operand->layout.base;
    if (!prim_is_leaf(operand) && !prim_is_memory(operand))
        analysis->facts[operand->id].anchor = true;
}

static bool is_cast(const struct prim *prim)
{
    return prim->kind == PRIM_CAST || prim->kind == PRIM_SOFT_CAST;
}

bool is_transparent(const struct prim *prim)
{
    return prim_is_view(prim) || (is_cast(prim) && dtype_def(prim->dtype)->size >
                                                       dtype_def(prim->operands[0]->dtype)->size);
}

/* A value that is broadcast along a row is computed once for the whole row. */
static double row_length_under(const struct prim *expand)
{
    const struct prim *value = expand->operands[0];
    double row = 1;
    for (size_t d = 1; d <= expand->rank; d++) {
        if (d <= value->rank && !size_is(value->shape[value->rank - d], 1))
            break;
        row *= size_estimate(expand->shape[expand->rank - d]);
    }
    return row;
}

/* As a value for each channel does in a channels-last image, whatever the order of dimensions. */
static bool varies_along_rows(const struct prim *expand, const struct prim *user)
{
    size_t innermost = layout_innermost(user);
    return prim_def(user->kind)->class == CLASS_ELEMENTWISE && innermost < user->rank &&
           !size_is(expand->layout.strides[innermost], 0);
}

static bool has_unbacked_size(const struct prim *prim)
{
    for (size_t d = 0; d < prim->rank; d++)
        if (prim->shape[d]->unbacked)
            return true;
    return false;
}

static void count_use(struct analysis *analysis, const struct prim *user,
                      const struct prim *operand)
{
    const struct usage *from = &analysis->usage[user->id];
    struct usage *usage = &analysis->usage[operand->id];
    analysis->facts[operand->id].live = true;
    usage->users++;
    overwrites_note_read(analysis->overwrites, user, operand);
    if (prim_is_memory(user) && user->kind != PRIM_STORE)
        return;
    if (user->kind == PRIM_NUMBER)
        return;
    if (prim_def(user->kind)->is_step || user->kind == PRIM_CONTRACT ||
        user->kind == PRIM_DEPTHWISE) {
        require_memory(analysis, operand);
        return;
    }
    separate_regions(analysis, user, operand);

    bool transparent = is_transparent(user) && !analysis->facts[user->id].anchor;
    bool samples = user->kind == PRIM_SLICE || user->kind == PRIM_WINDOWS ||
                   (user->kind == PRIM_GATHER && operand == user->operands[0]);
    usage->visits += (transparent ? from->visits : 1) *
                     (samples ? fraction(analysis->program, user, operand) : 1);
    bool runs_whole = must_run(user) || prim_def(user->kind)->class == CLASS_COMBINING;
    usage->complete |= (from->complete || runs_whole) && !samples;
    if (transparent)
        usage->reuse = fmin(usage->reuse, from->reuse);
    if (user->kind == PRIM_EXPAND)
        usage->reuse = fmin(usage->reuse, row_length_under(user));
    if (operand->kind == PRIM_EXPAND && varies_along_rows(operand, user))
        usage->reuse = 1;
    if (user->kind == PRIM_RESHAPE && analysis->facts[user->id].anchor && !has_unbacked_size(user))
        usage->copy = user;
}

static void count_operands(struct analysis *analysis, const struct prim *prim)
{
    overwrites_decide(analysis->overwrites, prim);
    if (prim->patch && analysis->facts[prim->id].in_place) {
        count_use(analysis, prim, updated_base(prim));
        count_use(analysis, prim, prim->patch->value);
        return;
    }
    for (size_t i = 0; i < prim->operand_count; i++)
        if (!prim_repeats_operand(prim, i))
            count_use(analysis, prim, prim->operands[i]);
}

static void count_uses(struct analysis *analysis)
{
    const struct program *program = analysis->program;
    require_outputs(analysis, (const struct port *)program->outputs->data, program->outputs->len);
    for (size_t id = program->prims->len; id-- > 0;) {
        const struct prim *prim = analysis->prims[id];
        struct fact *fact = &analysis->facts[id];
        fact->memory = prim;

        /* A result that nothing reads may still give a size. */
        fact->live |= must_run(prim) || prim->kind == PRIM_INPUT ||
                      (prim->kind == PRIM_RESULT && prim->operands[0]->call &&
                       host_binds_symbols(prim->operands[0]->call));
        if (fact->live)
            count_operands(analysis, prim);
    }
}

/* Memory that is changed in place serves no store, unless it ends up as a value of its own. */
static void share_memory(struct analysis *analysis, const struct prim *prim)
{
    struct fact *fact = &analysis->facts[prim->id];
    if (fact->in_place && prim->kind == PRIM_WRITE_BACK) {
        uint32_t store = prim->operands[1]->id;
        analysis->facts[store].live = analysis->usage[store].users > 1;
        return;
    }
    if (fact->in_place)
        fact->memory = analysis->facts[updated_base(prim)->id].memory;
    analysis->usage[prim->id].claimed |= fact->overwritten || fact->memory->kind == PRIM_INPUT;
}

static bool covers_base(const struct prim *value)
{
    while (value->layout.base != value && value->kind != PRIM_EXPAND && value->kind != PRIM_SLICE &&
           value->kind != PRIM_WINDOWS && value->kind != PRIM_STRIDED)
        value = value->operands[0];
    return value->layout.base == value;
}

/* A value that is stored, or could be, with the elements of the store in the same places. */
static const struct prim *twin_of(const struct analysis *analysis, const struct prim *store)
{
    const struct prim *value = store->operands[0];
    if (covers_base(value) && layout_has_strides(value, store->layout.strides))
        return value->layout.base;
    const struct prim *copy = analysis->usage[value->id].copy;
    return copy && copy->region == store->region && layout_is_contiguous(store) ? copy : NULL;
}

static void place_store(struct analysis *analysis, const struct prim *store)
{
    const struct prim *twin = twin_of(analysis, store);
    struct fact *fact = &analysis->facts[store->id];
    fact->anchor = !twin || twin->kind == PRIM_INPUT || twin->kind == PRIM_STORE ||
                   prim_is_leaf(twin) || analysis->usage[twin->id].claimed ||
                   analysis->facts[twin->id].once != fact->once;
    if (fact->anchor)
        return;
    fact->adopted = twin;
    analysis->usage[twin->id].claimed = true;
    analysis->facts[twin->id].anchor |= !prim_is_memory(twin);
    analysis->facts[twin->id].stored |= fact->stored;
}

static size_t own_cost(const struct prim *prim)
{
    if (prim->kind == PRIM_SCALAR)
        return scalar_def(prim->op)->cost;
    if (is_cast(prim) && dtype_is_half(prim->dtype))
        return ROUNDING_COST;
    return !is_transparent(prim) && !prim_is_leaf(prim);
}

static void measure(struct analysis *analysis, const struct prim *prim)
{
    struct usage *usage = &analysis->usage[prim->id];
    usage->cost = own_cost(prim);
    usage->weight = 1;
    for (size_t i = 0; i < prim->operand_count; i++) {
        const struct prim *operand = prim->operands[i];
        const struct usage *part = &analysis->usage[operand->id];
        if (prim_repeats_operand(prim, i) || prim_is_effect(operand))
            continue;
        bool read = is_read(analysis->facts, operand);
        size_t bytes = read ? dtype_def(operand->dtype)->size : part->bytes;
        usage->cost += read ? 0 : part->cost;
        usage->weight += read ? 1 : part->weight;
        if (prim->kind == PRIM_CONCAT)
            usage->bytes = MAX(usage->bytes, bytes);
        else if (prim->kind != PRIM_EXPAND)
            usage->bytes += bytes;
    }
}

static bool is_worth_keeping(const struct prim *prim, const struct usage *usage)
{
    bool shared = usage->visits > 1.01;
    if (usage->weight > MAX_TREE)
        return true;
    if (is_transparent(prim) || prim_is_leaf(prim))
        return false;
    /* Indices that are loaded are better checked once than for every row. */
    if (prim->kind == PRIM_BOUND && usage->reuse <= 1 && usage->bytes > 0)
        return true;
    double limit =
        usage->reuse <= 1 ? TRIVIAL_COST : CHEAP_COST * fmax(usage->reuse / SHORT_ROW, 1);
    return (double)usage->cost > limit ||
           (shared && (usage->cost > CHEAP_COST || usage->bytes > dtype_def(prim->dtype)->size));
}

/* Eager checks every index and divisor, also of the elements that are then left out. */
static bool may_skip_a_check(const struct prim *prim, const struct usage *usage)
{
    bool divides = prim->kind == PRIM_SCALAR && scalar_def(prim->op)->divides &&
                   !dtype_is_float(prim->dtype) && !prim_is_leaf(prim->operands[1]);
    return (prim->kind == PRIM_BOUND || divides) && usage->bytes > 0 && !usage->complete;
}

static bool has_filler(const struct prim *concat)
{
    for (size_t i = 0; i < concat->operand_count; i++)
        if (concat->operands[i]->kind == PRIM_CONSTANT)
            return true;
    return false;
}

static void choose(struct analysis *analysis, const struct prim *prim)
{
    struct fact *fact = &analysis->facts[prim->id];
    const struct usage *usage = &analysis->usage[prim->id];
    measure(analysis, prim);
    if (prim_is_memory(prim) || prim->layout.base != prim)
        return;

    fact->anchor |= prim_def(prim->kind)->class == CLASS_COMBINING ||
                    is_worth_keeping(prim, usage) || may_skip_a_check(prim, usage);
    if (prim->kind == PRIM_CONCAT && !fact->in_place) {
        fact->piecewise = prim->operand_count > MAX_INLINE_PIECES || usage->weight > MAX_TREE ||
                          (!has_filler(prim) && (fact->anchor || usage->cost > MAX_INLINE_COST));
        fact->anchor |= fact->piecewise;
    }
}

struct fact *find_anchors(const struct program *program)
{
    size_t count = program->prims->len;
    g_autofree struct usage *usage = g_new0(struct usage, count);
    struct fact *facts = ARENA_NEW(program->graph->arena, struct fact, count);
    struct analysis analysis = { program, (struct prim *const *)program->prims->pdata, facts, usage,
                                 overwrites_new(program, facts) };
    for (size_t id = 0; id < count; id++)
        usage[id].reuse = INFINITY;
    find_once(program, facts);
    count_uses(&analysis);
    for (size_t id = 0; id < count; id++)
        share_memory(&analysis, analysis.prims[id]);
    for (size_t id = 0; id < count; id++)
        if (analysis.facts[id].live && analysis.prims[id]->kind == PRIM_STORE)
            place_store(&analysis, analysis.prims[id]);
    for (size_t id = 0; id < count; id++) {
        if (facts[id].live)
            keep_frozen_operands(program, facts, analysis.prims[id]);
        if (facts[id].live && !prim_is_effect(analysis.prims[id]))
            choose(&analysis, analysis.prims[id]);
    }
    return analysis.facts;
}
