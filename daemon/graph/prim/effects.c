/* Inputs, outputs, stores and the prims that act rather than compute. */
#include "daemon/graph/prim/intern.h"
#include "daemon/graph/prim/layout.h"

static struct prim draft_memory(enum prim_kind kind, const struct type *type,
                                const struct size **strides)
{
    type_strides(type, strides);
    return (struct prim){ .kind = kind,
                          .dtype = type->dtype,
                          .rank = type->rank,
                          .shape = type->sizes,
                          .layout.strides = strides };
}

/* The port of a value that comes from outside. A tensor is `kind`, and depends on `source`. */
static struct port receive(struct program *program, const struct type *type, enum prim_kind kind,
                           struct prim *source)
{
    const struct size *strides[GRAPH_MAX_RANK];
    struct prim draft = { .kind = PRIM_NUMBER, .dtype = DTYPE_F64 };
    enum type_kind type_kind = type ? type->kind : TYPE_NONE;

    if (type_kind == TYPE_INT || type_kind == TYPE_BOOL)
        return (struct port){
            .kind = type_kind == TYPE_INT ? PORT_INT : PORT_BOOL,
            .size = type->value ? type->value : size_fresh_symbol(program->graph->sizes),
        };
    if (type_kind != TYPE_TENSOR && type_kind != TYPE_FLOAT)
        return (struct port){ .kind = PORT_NONE };

    if (type_kind == TYPE_TENSOR)
        draft = draft_memory(kind, type, strides);
    draft.operands = &source;
    draft.operand_count = source != NULL;
    return (struct port){ .kind = type_kind == TYPE_TENSOR ? PORT_TENSOR : PORT_REAL,
                          .value = program_append(program, &draft) };
}

static int compare_nodes(const void *node, const void *port)
{
    uint32_t a = ((const struct node *)node)->index, b = ((const struct port *)port)->node;
    return (a > b) - (a < b);
}

static struct prim *find_input(const struct program *program, const struct node *node)
{
    const GArray *inputs = program->inputs;
    const struct port *port = node && inputs->len > 0 ? bsearch(node, inputs->data, inputs->len,
                                                                sizeof *port, compare_nodes)
                                                      : NULL;
    return port ? port->value : NULL;
}

/* An input that aliases another has the first input of that memory as its operand. */
struct port program_input(struct program *program)
{
    const struct node *node = program->origin;
    struct prim *first = find_input(program, node->alias_of);
    const struct size *offset = size_constant(program->graph->sizes, node->alias_offset);
    if (first && first->operand_count > 0) {
        offset = size_add(offset, first->size);
        first = first->operands[0];
    }

    struct port port = receive(program, node->type, PRIM_INPUT, first);
    port.node = node->index;
    if (first && port.value)
        port.value->size = offset;
    g_array_append_val(program->inputs, port);
    return port;
}

static struct port *copy_ports(struct program *program, const struct port *ports, size_t count)
{
    struct port *copies = ARENA_NEW(program->graph->arena, struct port, count);
    for (size_t i = 0; i < count; i++) {
        copies[i] = ports[i];
        if (ports[i].kind == PORT_LIST)
            copies[i].items = copy_ports(program, ports[i].items, ports[i].count);
    }
    return copies;
}

void program_output(struct program *program, struct port port)
{
    g_array_append_vals(program->outputs, copy_ports(program, &port, 1), 1);
}

struct prim *prim_store(struct program *program, struct prim *value,
                        const struct size *const *strides)
{
    struct prim draft = draft_like(PRIM_STORE, value, &value, 1);
    draft.layout.strides = strides;
    struct prim *store = program_append(program, &draft);

    /* Storing is the last part of computing, whichever node asks for it. */
    const struct prim *source = value;
    while (prim_is_view(source))
        source = source->operands[0];
    if (!prim_is_leaf(source) && source->kind != PRIM_INPUT) {
        store->region = value->region;
        store->origins = value->origins;
    }
    return store;
}

struct prim *prim_copy(struct program *program, struct prim *value,
                       const struct size *const *strides)
{
    const struct size *contiguous[GRAPH_MAX_RANK];
    contiguous_strides(value->shape, value->rank, contiguous);
    struct prim draft = draft_like(PRIM_STORE, value, &value, 1);
    draft.layout.strides = strides ? strides : contiguous;
    return program_intern(program, &draft);
}

static void collect_values(const struct port *ports, size_t count, GPtrArray *values)
{
    for (const struct port *port = ports; port < ports + count; port++)
        if (port->kind == PORT_LIST)
            collect_values(port->items, port->count, values);
        else if (port->kind == PORT_TENSOR || port->kind == PORT_REAL)
            g_ptr_array_add(values, port->value);
}

static size_t receive_results(struct program *program, const struct type *type, struct prim *host,
                              struct port *results)
{
    if (!type || type->kind != TYPE_TUPLE) {
        results[0] = receive(program, type, PRIM_RESULT, host);
        return 1;
    }
    size_t count = 0;
    for (size_t i = 0; i < type->count; i++)
        count += receive_results(program, type->items[i], host, results + count);
    return count;
}

void prim_host(struct program *program, const char *target, const struct port *arguments,
               size_t argument_count, const struct type *result_type, bool pure,
               struct port *results)
{
    struct arena *arena = program->graph->arena;
    struct host_call *call = ARENA_NEW(arena, struct host_call, 1);
    *call = (struct host_call){ .target = arena_printf(arena, "%s", target),
                                .argument_count = argument_count,
                                .arguments = copy_ports(program, arguments, argument_count),
                                .pure = pure };

    g_autoptr(GPtrArray) values = g_ptr_array_new();
    collect_values(call->arguments, argument_count, values);
    struct prim *host =
        program_append(program, &(struct prim){ .kind = PRIM_HOST,
                                                .operand_count = values->len,
                                                .operands = (struct prim *const *)values->pdata,
                                                .call = call });
    if (result_type)
        call->result_count = receive_results(program, result_type, host, results);
    call->results = copy_ports(program, results, call->result_count);
}

bool host_binds_symbols(const struct host_call *call)
{
    for (const struct port *port = call->results; port < call->results + call->result_count;
         port++) {
        if (port->kind != PORT_TENSOR && port->kind != PORT_NONE)
            return true;
        for (size_t d = 0; port->value && d < port->value->rank; d++)
            if (port->value->shape[d]->unbacked || port->value->layout.strides[d]->unbacked)
                return true;
    }
    return false;
}

void prim_item(struct program *program, struct prim *value, const struct size *symbol)
{
    program_append(program,
                   &(struct prim){
                       .kind = PRIM_ITEM, .operand_count = 1, .operands = &value, .size = symbol });
}

void prim_check(struct program *program, const struct size *condition, const char *message)
{
    if (size_is(condition, 1))
        return;
    message = arena_printf(program->graph->arena, "%s", message);
    program_append(program,
                   &(struct prim){ .kind = PRIM_CHECK, .size = condition, .message = message });
}

void prim_require(struct program *program, struct prim *condition, const char *message)
{
    if (condition->kind == PRIM_CONSTANT && condition->integer)
        return;
    struct prim draft = draft_like(PRIM_REQUIRE, condition, &condition, 1);
    draft.message = arena_printf(program->graph->arena, "%s", message);
    program_append(program, &draft);
}

/* Only the part that differs is written. It goes through memory of its own, as it may read the
 * input in any order; fusion leaves that memory out where it finds the order harmless. */
void prim_write_back(struct program *program, struct prim *input, struct prim *value)
{
    if (value == input)
        return;
    const struct prim *whole = input->kind == PRIM_INPUT ? value : NULL;
    struct patch patch = patch_between(program, input, value);
    input = patch.place;
    value = patch.value;
    bool dense = value->layout.base == value && value->kind != PRIM_INPUT;
    if (value->kind != PRIM_STORE)
        value = prim_store(program, value, dense ? value->layout.strides : NULL);
    struct prim *operands[] = { input, value };
    struct prim draft = draft_like(PRIM_WRITE_BACK, input, operands, 2);
    draft.whole = whole;
    program_append(program, &draft);
}
