#include "daemon/graph/passes/helpers/effects.h"

#include <string.h>

#include "daemon/graph/ir/target.h"
#include "daemon/graph/ops/table/table.h"
#include "daemon/graph/ops/table/traits.h"
#include "shared/scope.h"

/* What ATen calls the tensors that an overload such as sort.values writes. */
static const char *const output_keywords[] = {
    "L",           "LD",      "LU",         "P",      "Q",       "U",        "X",      "a",
    "eigenvalues", "eigvals", "grad_input", "hist",   "inverse", "mantissa", "max",    "min",
    "out",         "out0",    "output",     "result", "sign",    "solution", "values", NULL,
};

/* "add_" for "aten.add_.Tensor". */
static char *name_of_op(const char *target)
{
    const char *start = strchr(target, '.') + 1;
    return g_strndup(start, strcspn(start, "."));
}

static bool is_in_place(const char *name)
{
    if (g_str_has_suffix(name, "__"))
        return g_str_has_prefix(name, "__i") && !g_str_has_prefix(name, "__in");
    return g_str_has_suffix(name, "_");
}

/* The schemas of most of these do not say that they write. */
static bool updates_statistics(const struct node *node, const char *name)
{
    const struct arg *mean = node_arg(node, NORM_RUNNING_MEAN, "running_mean");
    const struct arg *training = node_arg(node, NORM_TRAINING, "training");
    return mean && mean->kind == ARG_NODE && training && training->kind == ARG_BOOL &&
           training->integer && op_traits(name)->updates_statistics;
}

static bool has_output_keyword(const struct node *node)
{
    for (size_t i = 0; i < node->arg_count; i++) {
        const struct arg *arg = &node->args[i];
        bool tensors = arg->kind == ARG_NODE ||
                       (arg->kind == ARG_LIST && arg->count > 0 && arg->items->kind == ARG_NODE);
        if (arg->keyword && tensors && g_strv_contains(output_keywords, arg->keyword))
            return !op_find(node->target);
    }
    return false;
}

enum write_kind node_writes(const struct node *node)
{
    if (node->kind != NODE_CALL || !target_is_op(node->target))
        return WRITES_NOTHING;
    g_autofree char *name = name_of_op(node->target);
    if (!g_str_has_prefix(node->target, "aten.") &&
        !g_str_has_prefix(node->target, "_c10d_functional."))
        return is_in_place(name) ? WRITES_OTHERWISE : WRITES_NOTHING;

    if (op_traits(name)->writes_otherwise)
        return WRITES_OTHERWISE;
    if (is_in_place(name))
        return g_str_has_prefix(name, "_foreach_") ? WRITES_EACH : WRITES_SELF;
    if (updates_statistics(node, name))
        return node->arg_count >= NORM_ARGUMENTS && strcmp(name, "instance_norm") != 0
                   ? WRITES_STATISTICS
                   : WRITES_OTHERWISE;
    if (has_output_keyword(node))
        return g_strcmp0(node->args[node->arg_count - 1].keyword, "out") == 0 ? WRITES_OUT
                                                                              : WRITES_OTHERWISE;
    return WRITES_NOTHING;
}

/* sin.out is sin.default, add.out is add.Tensor and add.Scalar_out is add.Scalar. */
static const char *target_without_out(struct arena *arena, const char *target)
{
    static const char *const overloads[] = { "", ".default", ".Tensor" };
    int stem = strlen(target) - strlen(".out");
    for (size_t i = 0; g_str_has_suffix(target, "out") && i < COUNT_OF(overloads); i++) {
        const struct op *op = op_find(arena_printf(arena, "%.*s%s", stem, target, overloads[i]));
        if (op)
            return op->target;
    }
    return NULL;
}

const char *pure_target(struct arena *arena, const struct node *node)
{
    const char *target = node->target;
    if (node_writes(node) == WRITES_OUT)
        return target_without_out(arena, target);
    if (irregular_twin(target))
        return irregular_twin(target);
    const struct op *op = op_find(target);
    if (op && op->functional)
        return op->functional->target;
    if (g_str_has_prefix(target, "aten.__i"))
        return arena_printf(arena, "aten.__%s", target + strlen("aten.__i"));
    const char *overload = strrchr(target, '.');
    return arena_printf(arena, "%.*s%s", (int)(overload - target - 1), target, overload);
}

enum view_kind node_views(const struct node *node)
{
    if (node->kind != NODE_CALL || !node->type || !target_is_op(node->target))
        return VIEW_NEVER;
    const struct op *op = op_find(node->target);
    if (node->aliases || (op && !op->twin && op->def->never_copies))
        return VIEW_SURELY;

    if (op && op->view && !dtype_is_generated(node->args[0].node->type->dtype)) {
        bool may_copy = op->def->write_back == WRITE_BACK_RESHAPE;
        bool converts =
            node->type->kind == TYPE_TENSOR && node->type->dtype != node->args[0].node->type->dtype;
        return converts ? VIEW_NEVER : may_copy ? VIEW_PERHAPS : VIEW_SURELY;
    }
    if (op ||
        !(g_str_has_prefix(node->target, "aten.") || g_str_has_prefix(node->target, "prims.")))
        return VIEW_NEVER;
    g_autofree char *name = name_of_op(node->target);
    const struct op *namesake = op_by_name(op_table(), name);
    return (namesake && namesake->view) || op_traits(name)->may_view ? VIEW_PERHAPS : VIEW_NEVER;
}

const struct arg *node_viewed_list(const struct node *node)
{
    if (node->kind != NODE_CALL || !g_str_has_prefix(node->target, "aten."))
        return NULL;
    g_autofree char *name = name_of_op(node->target);
    const struct op_traits *traits = op_traits(name);
    const struct arg *list = node_arg(node, traits->list_position, "tensors");
    if (traits->views_list == VIEWS_NO_ITEM || !list || list->kind != ARG_LIST)
        return NULL;
    return traits->views_list == VIEWS_EACH_ITEM || list->count == 1 ? list : NULL;
}
