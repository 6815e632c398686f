#include "daemon/graph/ops/host.h"

#include "daemon/graph/ops/declared.h"
#include "daemon/graph/ops/formula.h"

struct port port_of(struct lowering *lw, const struct value *value)
{
    switch (value->kind) {
    case VALUE_TENSOR:
        return (struct port){ .kind = PORT_TENSOR, .value = tensor_memory(lw, value) };
    case VALUE_BOOL:
        return (struct port){ .kind = PORT_BOOL, .size = value->size };
    case VALUE_INT:
        return (struct port){ .kind = PORT_INT, .size = value->size };
    case VALUE_REAL:
        return value->prim
                   ? (struct port){ .kind = PORT_REAL, .value = value->prim }
                   : (struct port){ .kind = PORT_LITERAL, .literal = arg_float(value->real) };
    case VALUE_LITERAL:
        return (struct port){ .kind = PORT_LITERAL, .literal = value->literal };
    case VALUE_LIST: {
        struct port *items = ARENA_NEW(lw->graph->arena, struct port, value->count);
        for (size_t i = 0; i < value->count; i++)
            items[i] = port_of(lw, value->items[i]);
        return (struct port){ .kind = PORT_LIST, .count = value->count, .items = items };
    }
    default:
        return (struct port){ .kind = PORT_NONE };
    }
}

struct value *value_of_port(struct lowering *lw, const struct port *port)
{
    switch (port->kind) {
    case PORT_TENSOR: {
        struct value *tensor = tensor_new(lw, port->value, port->value->layout.strides);
        if (tensor_has_strides(lw, tensor, NULL))
            tensor = tensor_new(lw, port->value, NULL);
        tensor->storage->memory = port->value;
        return tensor;
    }
    case PORT_BOOL:
        return value_condition(lw, port->size);
    case PORT_INT:
        return value_size(lw, port->size);
    case PORT_REAL:
        return value_runtime_real(lw, port->value);
    default:
        return value_none(lw);
    }
}

static size_t count_leaves(const struct type *type)
{
    if (!type || type->kind != TYPE_TUPLE)
        return 1;
    size_t count = 0;
    for (size_t i = 0; i < type->count; i++)
        count += count_leaves(type->items[i]);
    return count;
}

static struct value *take_results(struct lowering *lw, const struct type *type,
                                  const struct port **next)
{
    if (!type || type->kind != TYPE_TUPLE)
        return value_of_port(lw, (*next)++);
    struct value *list = value_list(lw, type->count);
    for (size_t i = 0; i < type->count; i++)
        list->items[i] = take_results(lw, type->items[i], next);
    return list;
}

static struct value *call_ports(struct lowering *lw, const char *target, const struct port *ports,
                                size_t count, const struct type *type, bool pure)
{
    struct port *results = ARENA_NEW(lw->arena, struct port, count_leaves(type));
    prim_host(lw->program, target, ports, count, type, pure, results);
    const struct port *next = results;
    return take_results(lw, type, &next);
}

static struct port *ports_of(struct lowering *lw, const struct argument *arguments, size_t count,
                             bool any_layout)
{
    struct port *ports = ARENA_NEW(lw->graph->arena, struct port, count);
    for (size_t i = 0; i < count; i++) {
        const struct value *value = arguments[i].value;
        ports[i] = any_layout && is_tensor(value)
                       ? (struct port){ .kind = PORT_TENSOR, .value = value->prim }
                       : port_of(lw, value);
        ports[i].keyword = arguments[i].keyword;
    }
    return ports;
}

struct value *host_call(struct lowering *lw, const char *target, const struct argument *arguments,
                        size_t count, const struct type *type, bool pure)
{
    return call_ports(lw, target, ports_of(lw, arguments, count, false), count, type, pure);
}

struct value *host_run_row(struct lowering *lw, const struct op_call *call)
{
    const struct op *op = call->op;
    if (!op->types)
        decline(lw, "the types of its results cannot be inferred");
    if (call->is_typed_node && !op->def->any_layout)
        decline(lw, "its stated type says more than the row");

    const struct type *type = type_of(lw, formula_run(lw, op->types, call));
    const struct port *ports =
        ports_of(lw, call->arguments, call->argument_count, op->def->any_layout);
    const char *target = op->functional ? op->functional->target : op->target;
    return call_ports(lw, target, ports, call->argument_count, type, !op->def->effectful);
}
