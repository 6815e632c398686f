#include "daemon/graph/passes/partition.h"

#include "daemon/graph/passes/helpers/walk.h"
#include "daemon/graph/passes/lower.h"
#include "daemon/graph/passes/saving.h"
#include "shared/scope.h"

/* A position counts the forward half's inputs, and then its outputs. In the joint graph, that of an
 * input is also its index. */
struct partition {
    struct lowering lw; /* of the forward, to learn the layouts that kernels give its values */
    struct joint_graph joint;
    struct saving saving;
    size_t input_count, own_outputs;
    size_t output_count; /* with the inputs that take a new history */
    size_t *same;        /* by output: the first position that has the same tensor */
    GPtrArray *symbols;  /* that the forward gives values to */
    struct graph *half;
    struct node **map; /* by the index of a joint node */
};

size_t graph_input_count(const struct graph *graph)
{
    size_t count = 0;
    for (size_t i = 0; i < graph->count; i++)
        count += node_is_input(graph->nodes[i]);
    return count;
}

static bool is_tensor_node(const struct node *node)
{
    return node->type && node->type->kind == TYPE_TENSOR;
}

static bool is_number_node(const struct node *node)
{
    return node->type && (node->type->kind == TYPE_INT || node->type->kind == TYPE_BOOL ||
                          node->type->kind == TYPE_FLOAT);
}

/* The others follow from the symbols. */
static bool is_saved_number(const struct partition *partition, const struct node *node)
{
    return is_forward(&partition->saving, node) && is_number_node(node) && !node->type->value;
}

static bool changes_history(const struct node *write)
{
    const struct node *input = write->args[0].node;
    const struct arg *value = &write->args[1];
    while (value->kind == ARG_NODE && value->node->meta.no_grad &&
           node_calls(value->node, "aten.copy.default"))
        value = &value->node->args[0];
    return dtype_category(input->type->dtype) >= CATEGORY_FLOAT &&
           (value->kind != ARG_NODE || value->node != input);
}

/* A tensor has one history, so an output that repeats an input or another output takes no tangent.
 * An input that autograd would see changed takes one, as one more output. */
static void prepare_outputs(struct partition *partition, struct graph *graph)
{
    struct node *output = graph_output(graph);
    g_autofree size_t *seen_at = g_new0(size_t, graph->count);
    struct arg *args = ARENA_NEW(graph->arena, struct arg, output->arg_count + graph->count);
    partition->output_count = partition->own_outputs = output->arg_count;
    for (size_t i = 0; i < graph->count; i++) {
        struct node *node = graph->nodes[i];
        node->meta.backward = false;
        if (node_is_input(node))
            seen_at[i] = ++partition->input_count;
        if (!is_write_back(node))
            continue;
        seen_at[i] = seen_at[node->args[0].node->index];
        if (changes_history(node))
            args[partition->output_count++] = arg_node(node);
    }

    partition->same = ARENA_NEW(graph->arena, size_t, partition->output_count);
    for (size_t i = 0; i < partition->output_count; i++)
        partition->same[i] = partition->input_count + i;
    for (size_t i = 0; i < output->arg_count; i++) {
        args[i] = output->args[i];
        if (args[i].kind != ARG_NODE || !is_tensor_node(args[i].node))
            continue;
        size_t *first = &seen_at[args[i].node->index];
        if (*first) {
            partition->same[i] = *first - 1;
            args[i] = arg_none();
        } else {
            *first = partition->same[i] + 1;
        }
    }
    output->args = args;
    output->arg_count = partition->output_count;
}

/* The joint node at a position, or null. */
static struct node *node_at(const struct partition *partition, size_t position)
{
    const struct graph *joint = partition->joint.graph;
    if (position < partition->input_count)
        return joint->nodes[position];
    const struct arg *arg = &graph_output(joint)->args[position - partition->input_count];
    return arg->kind == ARG_NODE ? arg->node : NULL;
}

static const struct node *base_of(const struct partition *partition, const struct node *node)
{
    return node ? partition->saving.reads[node->index].base : NULL;
}

static const struct node *first_alias(const struct node *input)
{
    while (input->alias_of)
        input = input->alias_of;
    return input;
}

static bool *find_changed_inputs(const struct partition *partition)
{
    const struct graph *joint = partition->joint.graph;
    bool *changed = ARENA_NEW(partition->lw.arena, bool, joint->count);
    for (size_t i = 0; i < joint->count; i++) {
        if (is_write_back(joint->nodes[i]))
            changed[first_alias(joint->nodes[i]->args[0].node)->index] = true;
    }
    for (size_t i = 0; i < partition->input_count; i++)
        changed[i] = changed[first_alias(joint->nodes[i])->index];
    return changed;
}

static size_t *find_visible_bases(const struct partition *partition)
{
    size_t *seen_at = ARENA_NEW(partition->lw.arena, size_t, partition->joint.graph->count);
    for (size_t at = partition->input_count + partition->own_outputs; at-- > 0;) {
        const struct node *base = base_of(partition, node_at(partition, at));
        if (base)
            seen_at[base->index] = at + 1;
    }
    return seen_at;
}

static void collect_symbols(struct partition *partition, const struct size *size)
{
    if (size->kind == SIZE_SYMBOL && !g_ptr_array_find(partition->symbols, size, NULL) &&
        (!size->unbacked || g_hash_table_contains(partition->lw.symbols, size)))
        g_ptr_array_add(partition->symbols, (void *)size);
    for (size_t i = 0; i < size->count; i++)
        collect_symbols(partition, size->operands[i]);
}

static void collect_type_symbols(struct partition *partition, const struct type *type)
{
    if (!type)
        return;
    if (type->value)
        collect_symbols(partition, type->value);
    for (size_t d = 0; d < type->rank; d++) {
        collect_symbols(partition, type->sizes[d]);
        if (type->strides)
            collect_symbols(partition, type->strides[d]);
    }
    for (size_t i = 0; i < type->count; i++)
        collect_type_symbols(partition, type->items[i]);
}

static bool analyse(struct partition *partition, struct arithmetic arithmetic, struct error *err)
{
    const struct graph *joint = partition->joint.graph;
    struct lowering *lw = &partition->lw;
    struct saving *saving = &partition->saving;
    *saving = (struct saving){ .joint = &partition->joint,
                               .input_count = partition->input_count,
                               .reads = graph_find_reads(joint, arithmetic, lw->arena, err),
                               .changed = find_changed_inputs(partition) };
    if (!saving->reads)
        return false;
    saving->seen_at = find_visible_bases(partition);
    saving_choose(saving, lw->arena);

    lw->program->arithmetic = arithmetic;
    partition->symbols = arena_list(lw->arena);
    for (size_t i = 0; i + 1 < joint->count; i++) {
        if (!is_forward(saving, joint->nodes[i]))
            continue;
        if (!lowering_step(lw, joint->nodes[i], lower_node))
            return false;
        collect_type_symbols(partition, joint->nodes[i]->type);
    }

    partition->map = ARENA_NEW(lw->arena, struct node *, joint->count);
    return true;
}

static struct shape shape_of(const struct type *type)
{
    return (struct shape){ type->rank, type->sizes };
}

/* Null strides are spelled out as contiguous ones, since a call's would be inferred. */
static const struct type *with_strides(struct partition *partition, const struct type *type,
                                       const struct size *const *strides)
{
    return type_tensor(partition->half, type->dtype, type->rank, type->sizes,
                       strides_or_contiguous(&partition->lw, shape_of(type), strides));
}

static bool is_dense(struct partition *partition, const struct type *type)
{
    return strides_are_dense(&partition->lw, shape_of(type), type->strides);
}

/* That in which kernels hold the value anyway, unless the host or a `contiguous` asks for eager's.
 * The forward half stores it so, which costs a copy if this guess is wrong, and no more. */
static const struct type *saved_type(struct partition *partition, const struct node *node)
{
    struct lowering *lw = &partition->lw;
    const struct value *value = lw->values[node->index];
    if (!is_tensor(value) || value->storage->memory || partition->saving.seen_at[node->index])
        return node->type;
    const struct size *const *strides = value->prim->layout.strides;
    bool is_copy = node->arg_count > 0 && node->args[0].kind == ARG_NODE &&
                   lw->values[node->args[0].node->index]->prim == value->prim;
    bool suits = !is_copy && !tensor_has_strides(lw, value, strides) &&
                 is_dense(partition, node->type) &&
                 strides_are_dense(lw, shape_of(node->type), strides);
    for (size_t d = 0; d < node->type->rank; d++)
        suits &= !strides[d]->unbacked;
    return suits ? with_strides(partition, node->type, strides) : node->type;
}

/* A new tensor of that type. Unless it is dense, it must be the value's own. */
static struct node *add_copy(struct partition *partition, struct node *value,
                             const struct type *type, const struct metadata *meta)
{
    type = with_strides(partition, type, type->strides);
    return is_dense(partition, type)
               ? GRAPH_CALL(partition->half, "aten.clone.default", type, meta, arg_node(value))
               : GRAPH_CALL(partition->half, "aten.copy.default", type, meta, arg_node(value),
                            arg_node(value));
}

/* The caller may change an output that eager would not have saved. */
static bool is_saved_as_copy(struct partition *partition, const struct node *node)
{
    if (node_is_input(node))
        return partition->saving.changed[node->index];
    return partition->saving.seen_at[node->index] ? !partition->saving.needed[node->index]
                                                  : saved_type(partition, node) != node->type;
}

static void note(json_t *spec, const char *name, size_t position)
{
    json_array_append_new(json_object_get(spec, name), json_integer((json_int_t)position));
}

static void note_pair(json_t *spec, const char *name, size_t first, size_t second)
{
    json_array_append_new(json_object_get(spec, name),
                          json_pack("[II]", (json_int_t)first, (json_int_t)second));
}

static void describe_outputs(const struct partition *partition, json_t *spec)
{
    for (size_t i = 0; i < partition->output_count; i++) {
        size_t at = partition->input_count + i;
        const struct node *node = node_at(partition, at), *base = base_of(partition, node);
        if (partition->joint.tangents[i])
            note(spec, "differentiable", at);
        if (partition->joint.given[i])
            note(spec, "tangents", at);
        if (i >= partition->own_outputs)
            note_pair(spec, "changed", at, base->index);
        else if (partition->same[i] != at)
            note_pair(spec, "same", at, partition->same[i]);
        else if (base && partition->saving.seen_at[base->index] != at + 1)
            note_pair(spec, "shared", at, partition->saving.seen_at[base->index] - 1);
    }
}

static void add_outputs(struct partition *partition, GArray *outputs)
{
    const struct graph *joint = partition->joint.graph;
    for (size_t i = 0; i < partition->output_count; i++) {
        size_t same = partition->same[i];
        struct arg arg = same < partition->input_count
                             ? arg_node(joint->nodes[same])
                             : graph_output(joint)->args[same - partition->input_count];
        arg = arg_map(partition->half, arg, partition->map);
        g_array_append_val(outputs, arg);
    }
}

/* Returns its position. An input is not returned, as the caller has it. */
static size_t add_saved(const struct partition *partition, GArray *outputs, struct arg value)
{
    if (value.kind == ARG_NODE && node_is_input(value.node))
        return value.node->index;
    g_array_append_val(outputs, value);
    return partition->input_count + outputs->len - 1;
}

static void add_forward_output(struct partition *partition, struct node *const *saved, json_t *spec)
{
    const struct graph *joint = partition->joint.graph;
    GArray *outputs = arena_array(partition->lw.arena, sizeof(struct arg));
    add_outputs(partition, outputs);
    for (size_t i = 0; i < partition->symbols->len; i++)
        note(spec, "numbers",
             add_saved(partition, outputs, arg_size(partition->symbols->pdata[i])));
    for (size_t i = 0; i < joint->count; i++) {
        if (is_saved_number(partition, joint->nodes[i]))
            note(spec, "numbers", add_saved(partition, outputs, arg_node(partition->map[i])));
    }
    for (size_t i = 0; i < joint->count; i++) {
        if (!saved[i])
            continue;
        size_t at = add_saved(partition, outputs, arg_node(saved[i]));
        note(spec, "tensors", at);
        if (saved[i] == partition->map[i] && partition->saving.seen_at[i] &&
            !node_is_input(saved[i]))
            note_pair(spec, "shared", at, partition->saving.seen_at[i] - 1);
    }
    const struct node *output = graph_output(joint);
    graph_add(partition->half, NODE_OUTPUT, output->name, output->target,
              (const struct arg *)outputs->data, outputs->len, NULL, &output->meta);
}

static void build_forward(struct partition *partition)
{
    const struct graph *joint = partition->joint.graph;
    struct node **map = partition->map;
    struct node **saved = ARENA_NEW(partition->lw.arena, struct node *, joint->count);
    for (size_t i = 0; i < partition->input_count; i++)
        map[i] = graph_copy_node(partition->half, joint->nodes[i], map);
    for (size_t i = 0; i + 1 < joint->count; i++) {
        const struct node *node = joint->nodes[i];
        if (!map[i] && is_forward(&partition->saving, node))
            map[i] = graph_copy_node(partition->half, node, map);
        if (partition->saving.saved[i])
            saved[i] = is_saved_as_copy(partition, node)
                           ? add_copy(partition, map[i], saved_type(partition, node), &node->meta)
                           : map[i];
    }

    json_auto_t *spec =
        json_pack("{sI s[] s[] s[] s[] s[] s[] s[]}", "outputs", (json_int_t)partition->own_outputs,
                  "changed", "same", "shared", "differentiable", "tangents", "numbers", "tensors");
    describe_outputs(partition, spec);
    add_forward_output(partition, saved, spec);
    AUTO_FREE char *text = json_dumps(spec, JSON_COMPACT);
    partition->half->call_spec = graph_intern(partition->half, text);
}

static struct node *add_placeholder(struct partition *partition, const char *name,
                                    const struct type *type)
{
    return graph_add(partition->half, NODE_PLACEHOLDER, name, NULL, NULL, 0, type, NULL);
}

static void add_backward_inputs(struct partition *partition)
{
    const struct graph *joint = partition->joint.graph;
    for (size_t i = 0; i < partition->symbols->len; i++) {
        const struct size *symbol = partition->symbols->pdata[i];
        add_placeholder(partition, arena_printf(partition->lw.arena, "size_%s", symbol->name),
                        type_scalar(partition->half, TYPE_INT, symbol));
    }
    for (size_t i = 0; i < joint->count; i++) {
        const struct node *node = joint->nodes[i];
        if (is_saved_number(partition, node))
            partition->map[i] = add_placeholder(partition, node->name, node->type);
    }
    for (size_t i = 0; i < joint->count; i++) {
        const struct node *node = joint->nodes[i];
        if (partition->saving.saved[i])
            partition->map[i] = add_placeholder(partition, node->name, saved_type(partition, node));
    }
    for (size_t i = 0; i < partition->output_count; i++) {
        const struct node *tangent = partition->joint.tangents[i];
        if (partition->joint.given[i])
            partition->map[tangent->index] =
                add_placeholder(partition, tangent->name, tangent->type);
    }
}

/* How a node of the joint graph gets into the backward half. */
enum provision {
    PROVIDE_INPUT,
    PROVIDE_SIZE,     /* a number of the forward, from the symbols */
    PROVIDE_STAND_IN, /* a tensor of which only the sizes are used */
    PROVIDE_CALL,
};

struct entry {
    const struct node *node;
    enum provision provision;
    size_t when;            /* the index of the backward node that it comes with; 0 if unused */
    GPtrArray *gradient_of; /* inputs, or null */
};

static enum provision provision_of(const struct partition *partition, const struct node *node,
                                   const bool *live)
{
    const struct node *base = base_of(partition, node);
    if (base && !live[base->index])
        return PROVIDE_STAND_IN;
    if (partition->map[node->index])
        return PROVIDE_INPUT;
    if (is_forward(&partition->saving, node) && is_number_node(node))
        return PROVIDE_SIZE;
    return node_is_input(node) ? PROVIDE_INPUT : PROVIDE_CALL;
}

struct demand {
    struct entry *entries;
    size_t when;
};

static void demand_operand(struct node *operand, void *context)
{
    const struct demand *demand = context;
    struct entry *entry = &demand->entries[operand->index];
    entry->when = entry->when ? MIN(entry->when, demand->when) : demand->when;
}

static int compare_entries(const void *left, const void *right)
{
    const struct entry *a = left, *b = right;
    if (a->when != b->when)
        return a->when < b->when ? -1 : 1;
    return (a->node->index > b->node->index) - (a->node->index < b->node->index);
}

/* What is computed again comes just before its first user, so that it lives no longer than it must.
 */
static struct entry *schedule_backward(struct partition *partition, const bool *live)
{
    const struct graph *joint = partition->joint.graph;
    struct arena *arena = partition->lw.arena;
    struct entry *entries = ARENA_NEW(arena, struct entry, joint->count);
    for (size_t i = 0; i < partition->input_count; i++) {
        const struct arg *gradient = &partition->joint.wanted.gradients[i];
        if (gradient->kind != ARG_NODE)
            continue;
        struct entry *entry = &entries[gradient->node->index];
        entry->gradient_of = entry->gradient_of ? entry->gradient_of : arena_list(arena);
        g_ptr_array_add(entry->gradient_of, joint->nodes[i]);
    }
    for (size_t i = joint->count; i-- > 0;) {
        struct entry *entry = &entries[i];
        entry->node = joint->nodes[i];
        entry->provision = provision_of(partition, entry->node, live);
        if (!is_forward(&partition->saving, entry->node) &&
            (entry->when || entry->gradient_of || live[i]))
            entry->when = i;
        if (entry->when && entry->provision == PROVIDE_CALL)
            node_visit_operands(entry->node, demand_operand,
                                &(struct demand){ entries, entry->when });
    }
    qsort(entries, joint->count, sizeof *entries, compare_entries);
    return entries;
}

static struct node *add_stand_in(struct partition *partition, const struct node *node,
                                 const struct metadata *meta)
{
    struct graph *half = partition->half;
    const struct type *type = with_strides(partition, node->type, node->type->strides);
    return GRAPH_CALL(
        half, "aten.empty_strided.default", type, meta, arg_sizes(half, type->sizes, type->rank),
        arg_sizes(half, type->strides, type->rank), arg_keyword("dtype", arg_dtype(type->dtype)));
}

static struct node *provide(struct partition *partition, const struct entry *entry,
                            const struct metadata *meta)
{
    const struct node *node = entry->node;
    struct node *input = partition->map[node->index];
    switch (entry->provision) {
    case PROVIDE_INPUT:
        /* Later views count on eager's strides. In a kernel this copy costs nothing. */
        return input && input->type != node->type ? add_copy(partition, input, node->type, meta)
                                                  : input;
    case PROVIDE_SIZE:
        return GRAPH_CALL(partition->half,
                          node->type->kind == TYPE_INT ? "operator.add" : "operator.ne", node->type,
                          meta, arg_size(node->type->value), arg_int(0));
    case PROVIDE_STAND_IN:
        return add_stand_in(partition, node, meta);
    default: {
        struct node *call = graph_copy_node(partition->half, node, partition->map);
        call->meta = *meta;
        return call;
    }
    }
}

/* The caller keeps a gradient, and adds to it, only if it is a tensor of its own with its input's
 * strides. */
static struct arg add_gradient(struct partition *partition, const struct node *input,
                               struct node *value, const struct metadata *meta)
{
    const struct size *const *strides =
        is_dense(partition, input->type) ? input->type->strides : NULL;
    return arg_node(
        add_copy(partition, value, with_strides(partition, input->type, strides), meta));
}

static bool build_backward(struct partition *partition, struct error *err)
{
    const struct graph *joint = partition->joint.graph;
    const struct saving *saving = &partition->saving;
    struct arena *arena = partition->lw.arena;
    const bool *live = saving_find_live(saving, &partition->joint.wanted, true, arena);
    for (size_t i = 0; i < joint->count; i++) {
        if (live[i] && is_forward(saving, joint->nodes[i]) && !saving->saved[i] &&
            !saving->reads[i].is_elementwise)
            return node_error(joint->nodes[i], err, "the backward needs it, but it is not saved");
    }

    add_backward_inputs(partition);
    const struct entry *entries = schedule_backward(partition, live);
    struct arg *gradients = ARENA_NEW(arena, struct arg, partition->input_count);
    for (const struct entry *entry = entries; entry < entries + joint->count; entry++) {
        if (!entry->when)
            continue;
        bool is_own = entry->provision == PROVIDE_CALL;
        struct metadata meta = (is_own ? entry->node : joint->nodes[entry->when])->meta;
        meta.backward = true;
        struct node *value = partition->map[entry->node->index] = provide(partition, entry, &meta);
        for (size_t i = 0; entry->gradient_of && i < entry->gradient_of->len; i++) {
            const struct node *input = entry->gradient_of->pdata[i];
            gradients[input->index] = add_gradient(partition, input, value, &meta);
        }
    }
    graph_add(partition->half, NODE_OUTPUT, NULL, NULL, gradients, partition->input_count, NULL,
              NULL);
    partition->half->call_spec = NULL;
    return true;
}

static bool differentiate(struct partition *partition, struct graph *graph,
                          const struct gradient_options *options, const struct half *half,
                          struct error *err)
{
    g_autofree bool *given = half->tangent_count ? g_new0(bool, partition->output_count + 1) : NULL;
    for (size_t i = 0; i < half->tangent_count; i++)
        given[MIN(half->tangents[i], partition->output_count)] = true;
    if (!graph_differentiate_for_split(graph, options, given, half->is_backward, &partition->joint,
                                       err))
        return false;
    for (size_t i = 0; i < half->tangent_count; i++) {
        uint32_t output = half->tangents[i];
        if (output >= partition->output_count || !partition->joint.tangents[output])
            return error_set(err, ERR_INPUT, "output %u takes no tangent", output);
    }
    return graph_infer_types(partition->joint.graph, err);
}

static void partition_clear(struct partition *partition)
{
    if (partition->lw.arena)
        lowering_clear(&partition->lw);
    graph_free(partition->joint.graph);
    graph_free(partition->half);
}

struct graph *graph_partition(struct graph *graph, const struct gradient_options *options,
                              const struct half *half, struct error *err)
{
    CLEANUP(partition_clear) struct partition partition = { 0 };
    prepare_outputs(&partition, graph);
    if (!differentiate(&partition, graph, options, half, err))
        return NULL;
    lowering_init_for_types(&partition.lw, partition.joint.graph, err);
    if (!analyse(&partition, half->arithmetic, err))
        return NULL;
    partition.half = graph_derive(graph);
    if (!half->is_backward)
        build_forward(&partition);
    else if (!build_backward(&partition, err))
        return NULL;
    return g_steal_pointer(&partition.half);
}
