#include "daemon/graph/plan/plan.h"

#include "daemon/graph/ops/table/table.h"

struct planner *planner_new(const struct program *program, const struct fact *facts)
{
    struct arena *arena = program->graph->arena;
    struct planner *planner = ARENA_NEW(arena, struct planner, 1);
    *planner = (struct planner){ .program = program,
                                 .facts = facts,
                                 .arena = arena,
                                 .scalars = arena_list(arena),
                                 .buffers = arena_list(arena),
                                 .tensors = arena_list(arena),
                                 .kernels = arena_list(arena),
                                 .steps = arena_list(arena),
                                 .scalar_indices = arena_table(arena, NULL, NULL),
                                 .tensor_indices = arena_table(arena, NULL, NULL) };
    return planner;
}

void *plan_message(struct planner *planner, const ProtobufCMessageDescriptor *descriptor)
{
    void *message = arena_alloc(planner->arena, descriptor->sizeof_message);
    protobuf_c_message_init(descriptor, message);
    return message;
}

static uint32_t append(GPtrArray *table, void *message)
{
    g_ptr_array_add(table, message);
    return table->len - 1;
}

static bool recall(GHashTable *indices, const void *key, uint32_t *index)
{
    *index = GPOINTER_TO_UINT(g_hash_table_lookup(indices, key)) - 1;
    return *index != UINT32_MAX;
}

static uint32_t remember(GHashTable *indices, const void *key, uint32_t index)
{
    g_hash_table_insert(indices, (gpointer)key, GUINT_TO_POINTER(index + 1));
    return index;
}

static Pb__Scalar *new_scalar(struct planner *planner, Pb__Scalar__Op op)
{
    Pb__Scalar *scalar = PLAN_NEW(planner, Scalar, scalar);
    scalar->op = op;
    return scalar;
}

static uint32_t plan_operation(struct planner *planner, const struct size *size)
{
    static const Pb__Scalar__Op ops[] = {
        [SIZE_ADD] = PB__SCALAR__OP__ADD,
        [SIZE_MUL] = PB__SCALAR__OP__MUL,
        [SIZE_FLOORDIV] = PB__SCALAR__OP__FLOOR_DIV,
        [SIZE_MOD] = PB__SCALAR__OP__MOD,
        [SIZE_MINIMUM] = PB__SCALAR__OP__MIN,
        [SIZE_MAXIMUM] = PB__SCALAR__OP__MAX,
        [SIZE_EQ] = PB__SCALAR__OP__EQ,
        [SIZE_LT] = PB__SCALAR__OP__LT,
    };
    uint32_t result = plan_size(planner, size->operands[0]);
    for (size_t i = 1; i < size->count; i++) {
        Pb__Scalar *scalar = new_scalar(planner, ops[size->kind]);
        scalar->has_left = scalar->has_right = true;
        scalar->left = result;
        scalar->right = plan_size(planner, size->operands[i]);
        result = append(planner->scalars, scalar);
    }
    return result;
}

uint32_t plan_size(struct planner *planner, const struct size *size)
{
    uint32_t index;
    if (recall(planner->scalar_indices, size, &index))
        return index;
    if (size->count > 0)
        return remember(planner->scalar_indices, size, plan_operation(planner, size));

    bool known = size_is_constant(size);
    Pb__Scalar *scalar =
        new_scalar(planner, known ? PB__SCALAR__OP__INTEGER : PB__SCALAR__OP__SYMBOL);
    scalar->has_integer = known;
    scalar->integer = size->value;
    return remember(planner->scalar_indices, size, append(planner->scalars, scalar));
}

static uint32_t new_real_symbol(struct planner *planner)
{
    return append(planner->scalars, new_scalar(planner, PB__SCALAR__OP__REAL_SYMBOL));
}

uint32_t plan_number(struct planner *planner, const struct prim *number)
{
    uint32_t index;
    if (recall(planner->scalar_indices, number, &index))
        return index;
    return remember(planner->scalar_indices, number, new_real_symbol(planner));
}

static uint32_t *plan_sizes(struct planner *planner, const struct size *const *sizes, size_t count)
{
    uint32_t *indices = ARENA_NEW(planner->arena, uint32_t, count);
    for (size_t i = 0; i < count; i++)
        indices[i] = plan_size(planner, sizes[i]);
    return indices;
}

static uint32_t new_buffer(struct planner *planner, const struct prim *value)
{
    Pb__Buffer *buffer = PLAN_NEW(planner, Buffer, buffer);
    buffer->tensor = planner->tensors->len;
    buffer->has_node = value->origins != NULL;
    buffer->node = value->origins ? value->origins->node : 0;
    buffer->has_frozen = buffer->frozen = value->kind == PRIM_INPUT && value->frozen;
    return append(planner->buffers, buffer);
}

uint32_t plan_tensor(struct planner *planner, const struct prim *value)
{
    uint32_t index;
    if (recall(planner->tensor_indices, value, &index))
        return index;

    const struct prim *memory = planner->facts[base_in_memory(planner->facts, value)->id].memory;
    const struct prim *owner = first_alias(memory);
    const struct size *offset = value->layout.offset;
    if (owner != memory)
        offset = size_add(offset, size_rescale(memory->size, dtype_def(memory->dtype)->size,
                                               dtype_def(value->dtype)->size));

    Pb__Tensor *tensor = PLAN_NEW(planner, Tensor, tensor);
    if (owner == value) {
        tensor->buffer = new_buffer(planner, value);
    } else {
        uint32_t whole = plan_tensor(planner, owner);
        tensor->buffer = ((Pb__Tensor *)planner->tensors->pdata[whole])->buffer;
    }
    tensor->dtype = value->dtype;
    tensor->n_sizes = tensor->n_strides = value->rank;
    tensor->sizes = plan_sizes(planner, value->shape, value->rank);
    tensor->strides = plan_sizes(planner, value->layout.strides, value->rank);
    tensor->has_offset = !size_is(offset, 0);
    tensor->offset = tensor->has_offset ? plan_size(planner, offset) : 0;
    return remember(planner->tensor_indices, value, append(planner->tensors, tensor));
}

void collect_origins(GArray *origins, const struct prim *prim, uint32_t region)
{
    for (const struct origin *origin = prim->origins; origin && prim->region == region;
         origin = origin->next) {
        size_t at = origins->len;
        while (at > 0 && g_array_index(origins, uint32_t, at - 1) > origin->node)
            at--;
        if (at == 0 || g_array_index(origins, uint32_t, at - 1) != origin->node)
            g_array_insert_vals(origins, at, &origin->node, 1);
    }
}

Pb__Step *plan_step(struct planner *planner, uint32_t region, const GArray *origins)
{
    Pb__Step *step = PLAN_NEW(planner, Step, step);
    planner->region = MAX(planner->region, region);
    step->has_region = true;
    step->region = planner->region;
    step->has_once = step->once = planner->once;
    if (origins && origins->len > 0) {
        step->n_origins = origins->len;
        step->origins = arena_copy(planner->arena, origins->data, origins->len * sizeof(uint32_t));
    }
    append(planner->steps, step);
    return step;
}

static void plan_item(struct planner *planner, Pb__Step *step, const struct prim *value,
                      uint32_t scalar)
{
    step->item = PLAN_NEW(planner, Step__Item, step__item);
    step->item->tensor = plan_tensor(planner, value);
    step->item->scalar = scalar;
}

static Pb__Operand *new_operand(struct planner *planner, Pb__Operand__Kind kind, uint32_t index)
{
    Pb__Operand *operand = PLAN_NEW(planner, Operand, operand);
    operand->kind = kind;
    operand->has_index = true;
    operand->index = index;
    return operand;
}

static Pb__Operand *plan_text(struct planner *planner, Pb__Operand__Kind kind, const char *text)
{
    Pb__Operand *operand = PLAN_NEW(planner, Operand, operand);
    operand->kind = kind;
    operand->text = (char *)text;
    return operand;
}

static Pb__Operand *plan_literal(struct planner *planner, const struct arg *arg);

static Pb__Operand *plan_literal_list(struct planner *planner, const struct arg *arg)
{
    Pb__Operand *list = plan_text(planner, PB__OPERAND__KIND__LIST, NULL);
    list->n_items = arg->count;
    list->items = ARENA_NEW(planner->arena, Pb__Operand *, arg->count);
    for (size_t i = 0; i < arg->count; i++)
        list->items[i] = plan_literal(planner, &arg->items[i]);
    return list;
}

static uint32_t plan_real(struct planner *planner, double value)
{
    Pb__Scalar *scalar = new_scalar(planner, PB__SCALAR__OP__REAL);
    scalar->has_real = true;
    scalar->real = value;
    return append(planner->scalars, scalar);
}

static bool is_memory_format(const char *name)
{
    return g_str_has_suffix(name, "_format") || g_str_has_prefix(name, "channels_last");
}

static Pb__Operand *plan_literal(struct planner *planner, const struct arg *arg)
{
    struct size_pool *sizes = planner->program->graph->sizes;
    switch (arg->kind) {
    case ARG_BOOL:
    case ARG_INT:
        return new_operand(
            planner, arg->kind == ARG_BOOL ? PB__OPERAND__KIND__BOOLEAN : PB__OPERAND__KIND__NUMBER,
            plan_size(planner, size_constant(sizes, arg->integer)));
    case ARG_SIZE:
        return new_operand(planner, PB__OPERAND__KIND__NUMBER, plan_size(planner, arg->size));
    case ARG_FLOAT:
        return new_operand(planner, PB__OPERAND__KIND__NUMBER, plan_real(planner, arg->real));
    case ARG_DTYPE:
        return new_operand(planner, PB__OPERAND__KIND__DTYPE, arg->dtype);
    case ARG_STRING:
        return plan_text(planner, PB__OPERAND__KIND__STRING, arg->text);
    case ARG_DEVICE:
        return plan_text(planner, PB__OPERAND__KIND__DEVICE, arg->text);
    case ARG_ENUM:
        return plan_text(planner,
                         is_memory_format(arg->text) ? PB__OPERAND__KIND__MEMORY_FORMAT
                                                     : PB__OPERAND__KIND__LAYOUT,
                         arg->text);
    case ARG_LIST:
    case ARG_COMPLEX:
        return plan_literal_list(planner, arg);
    default:
        return plan_text(planner, PB__OPERAND__KIND__NONE, NULL);
    }
}

/* A number that a kernel has computed is read by a step of its own. */
static uint32_t plan_real_value(struct planner *planner, const struct prim *value)
{
    if (value->kind == PRIM_NUMBER)
        return plan_number(planner, value);
    if (value->kind == PRIM_CONSTANT)
        return plan_real(planner, value->real);
    uint32_t scalar = new_real_symbol(planner);
    plan_item(planner, plan_step(planner, value->region, NULL), value, scalar);
    return scalar;
}

static Pb__Operand **plan_ports(struct planner *planner, const struct port *ports, size_t count);

static Pb__Operand *plan_port(struct planner *planner, const struct port *port)
{
    Pb__Operand *list;
    switch (port->kind) {
    case PORT_TENSOR:
        if (!planner->facts[port->value->id].live)
            break;
        return new_operand(planner, PB__OPERAND__KIND__TENSOR, plan_tensor(planner, port->value));
    case PORT_INT:
        return new_operand(planner, PB__OPERAND__KIND__NUMBER, plan_size(planner, port->size));
    case PORT_BOOL:
        return new_operand(planner, PB__OPERAND__KIND__BOOLEAN, plan_size(planner, port->size));
    case PORT_REAL:
        return new_operand(planner, PB__OPERAND__KIND__NUMBER,
                           plan_real_value(planner, port->value));
    case PORT_LITERAL:
        return plan_literal(planner, &port->literal);
    case PORT_LIST:
        list = plan_text(planner, PB__OPERAND__KIND__LIST, NULL);
        list->n_items = port->count;
        list->items = plan_ports(planner, port->items, port->count);
        return list;
    case PORT_NONE:
        break;
    }
    return plan_text(planner, PB__OPERAND__KIND__NONE, NULL);
}

static Pb__Operand **plan_ports(struct planner *planner, const struct port *ports, size_t count)
{
    Pb__Operand **operands = ARENA_NEW(planner->arena, Pb__Operand *, count);
    for (size_t i = 0; i < count; i++) {
        operands[i] = plan_port(planner, &ports[i]);
        operands[i]->keyword = (char *)ports[i].keyword;
    }
    return operands;
}

static Pb__Step__Host *plan_host(struct planner *planner, const struct host_call *call)
{
    Pb__Step__Host *host = PLAN_NEW(planner, Step__Host, step__host);
    host->target = (char *)call->target;
    host->n_arguments = call->argument_count;
    host->arguments = plan_ports(planner, call->arguments, call->argument_count);
    host->n_results = call->result_count;
    host->results = plan_ports(planner, call->results, call->result_count);
    return host;
}

static bool is_fallback(const struct graph *graph, const struct prim *effect)
{
    const struct op *op = op_find(effect->call->target);
    return !(op && op->def->host) && !graph->nodes[effect->origins->node]->left_to_host;
}

void plan_effect(struct planner *planner, const struct prim *effect)
{
    g_autoptr(GArray) origins = g_array_new(false, false, sizeof(uint32_t));
    collect_origins(origins, effect, effect->region);
    Pb__Step__Host *host = effect->kind == PRIM_HOST ? plan_host(planner, effect->call) : NULL;
    Pb__Step *step = plan_step(planner, effect->region, origins);
    step->host = host;
    if (host)
        host->has_fallback = host->fallback = is_fallback(planner->program->graph, effect);
    if (effect->kind == PRIM_ITEM)
        plan_item(planner, step, effect->operands[0], plan_size(planner, effect->size));
    if (effect->kind == PRIM_CHECK) {
        step->check = PLAN_NEW(planner, Step__Check, step__check);
        step->check->condition = plan_size(planner, effect->size);
        step->check->message = (char *)effect->message;
    }
}

static Pb__Region *region_new(struct arena *arena, const json_t *steering)
{
    Pb__Region *region = ARENA_NEW(arena, Pb__Region, 1);
    pb__region__init(region);
    region->steering =
        steering ? arena_own(arena, json_dumps(steering, JSON_SORT_KEYS), free) : "{}";
    return region;
}

/* A graph without calls still has a region. */
static void add_regions(const struct graph *graph, Pb__Plan *plan)
{
    plan->regions = ARENA_NEW(graph->arena, Pb__Region *, graph->count);
    for (size_t i = 0; i < graph->count; i++) {
        const struct node *node = graph->nodes[i];
        if (node->kind == NODE_CALL && node->region == plan->n_regions)
            plan->regions[plan->n_regions++] = region_new(graph->arena, node->steering);
    }
    if (plan->n_regions == 0)
        plan->regions[plan->n_regions++] = region_new(graph->arena, NULL);
}

Pb__Plan *plan_finish(struct planner *planner)
{
    const GArray *inputs = planner->program->inputs;
    const GArray *outputs = planner->program->outputs;
    Pb__Plan *plan = PLAN_NEW(planner, Plan, plan);
    planner->once = false;
    plan->n_inputs = inputs->len;
    plan->inputs = plan_ports(planner, (const struct port *)inputs->data, inputs->len);
    for (size_t i = 0; i < inputs->len; i++) {
        plan->inputs[i]->has_node = true;
        plan->inputs[i]->node = g_array_index(inputs, struct port, i).node;
    }
    plan->n_outputs = outputs->len;
    plan->outputs = plan_ports(planner, (const struct port *)outputs->data, outputs->len);

    plan->n_scalars = planner->scalars->len;
    plan->scalars = (Pb__Scalar **)planner->scalars->pdata;
    plan->n_buffers = planner->buffers->len;
    plan->buffers = (Pb__Buffer **)planner->buffers->pdata;
    plan->n_tensors = planner->tensors->len;
    plan->tensors = (Pb__Tensor **)planner->tensors->pdata;
    plan->n_kernels = planner->kernels->len;
    plan->kernels = (Pb__Kernel **)planner->kernels->pdata;
    plan->n_steps = planner->steps->len;
    plan->steps = (Pb__Step **)planner->steps->pdata;
    add_regions(planner->program->graph, plan);
    return plan;
}
