#include "daemon/graph/read/wrappers.h"

#include <string.h>

#include "shared/scope.h"

static const struct wrapper wrappers[] = {
    { "torch.ops.higher_order.wrap", .graph = 0, .first_operand = 1 },
    { "torch.ops.higher_order.tag_activation_checkpoint", .graph = 0, .first_operand = 1 },
    { "torch.ops.higher_order.invoke_subgraph", .graph = 0, .first_operand = 2 },
    { "torch.ops.higher_order.wrap_with_set_grad_enabled", .graph = 1, .first_operand = 2,
      .sets = SETS_GRAD_MODE },
    { "torch.ops.higher_order.wrap_with_autocast", .graph = 4, .first_operand = 5,
      .sets = SETS_AUTOCAST },
};

const struct wrapper *wrapper_find(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(wrappers); i++) {
        if (strcmp(name, wrappers[i].name) == 0)
            return &wrappers[i];
    }
    return NULL;
}

bool wrapper_enter(const struct wrapper *wrapper, const struct arg *args, bool *no_grad,
                   struct error *err)
{
    if (wrapper->sets == SETS_GRAD_MODE)
        *no_grad = !args[0].integer;

    /* Its arguments start with the device, the type and `enabled`. A graph runs with it off. */
    if (wrapper->sets == SETS_AUTOCAST && (args[2].kind != ARG_BOOL || args[2].integer))
        return error_set(err, ERR_INPUT,
                         "%s is not supported with autocast enabled, since the graph does not show "
                         "the casts; the exported program's run_decompositions() puts them in",
                         wrapper->name);
    return true;
}

json_t *wrapper_annotations(struct graph *graph, json_t *own, json_t *call, const json_t *traced)
{
    json_t *merged = call ? json_copy(call) : json_object(), *value;
    const char *key;
    json_object_foreach(own, key, value)
    {
        if (!json_equal(value, json_object_get(traced, key)))
            json_object_set(merged, key, value);
    }
    return graph_own_annotations(graph, merged);
}
