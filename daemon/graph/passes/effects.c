#include "daemon/graph/passes/effects.h"

#include <string.h>

#include "daemon/graph/format/target.h"
#include "daemon/graph/ops/op.h"
#include "shared/scope.h"

/* In-place ops whose pure twin is not simply their name without the underscore. */
static const struct {
    const char *in_place;
    const char *pure;
} irregular_twins[] = {
    { "aten.bernoulli_.float", "aten.bernoulli.p" },
    { "aten.float_power_.Scalar", "aten.float_power.Tensor_Scalar" },
    { "aten.float_power_.Tensor", "aten.float_power.Tensor_Tensor" },
    { "aten.floor_divide_.Tensor", "aten.floor_divide.default" },
    { "aten.normal_.default", "aten.normal_functional.default" },
    { "aten.pow_.Scalar", "aten.pow.Tensor_Scalar" },
    { "aten.pow_.Tensor", "aten.pow.Tensor_Tensor" },
    { "aten.requires_grad_.default", "aten.alias.default" },
    { "aten.transpose_.default", "aten.transpose.int" },
};

static const char *const irregular_writers[] = {
    "_amp_update_scale_",
    "_batch_norm_with_update",
    "_fused_moving_avg_obs_fq_helper",
    "fill_diagonal_",
    "fused_moving_avg_obs_fake_quant",
    "resize_as_",
    "rrelu_with_noise",
    "rrelu_with_noise_",
    "set_",
    "set_data",
    NULL,
};

/* What ATen calls the tensors that an overload such as sort.values writes. */
static const char *const output_keywords[] = { "out", "grad_input", "values", "max",
                                               "min", "output",     NULL };

/* Ops of aten and prims that may return a view, should they have no row. */
static const char *const host_views[] = {
    "_conj",
    "_neg_view",
    "adjoint",
    "alpha_dropout",
    "as_tensor",
    "atleast_1d",
    "atleast_2d",
    "atleast_3d",
    "broadcast_in_dim",
    "collapse_view",
    "conj",
    "cpu",
    "dsplit",
    "feature_alpha_dropout",
    "feature_dropout",
    "hsplit",
    "imag",
    "linalg_diagonal",
    "mH",
    "matrix_H",
    "moveaxis",
    "pin_memory",
    "real",
    "split_dim",
    "swapaxes",
    "tensor_split",
    "unsafe_chunk",
    "view_as_complex",
    "view_as_real",
    "view_of",
    "view_of_dtype",
    "vsplit",
    NULL,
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
    static const char *const norms[] = { "batch_norm", "native_batch_norm",
                                         "_native_batch_norm_legit", "instance_norm", NULL };
    const struct arg *mean = node_arg(node, NORM_RUNNING_MEAN, "running_mean");
    const struct arg *training = node_arg(node, NORM_TRAINING, "training");
    return mean && mean->kind == ARG_NODE && training && training->kind == ARG_BOOL &&
           training->integer && g_strv_contains(norms, name);
}

static bool has_output_keyword(const struct node *node)
{
    for (size_t i = 0; i < node->arg_count; i++) {
        const struct arg *arg = &node->args[i];
        if (arg->keyword && arg->kind == ARG_NODE && g_strv_contains(output_keywords, arg->keyword))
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

    if (g_strv_contains(irregular_writers, name))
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
    for (size_t i = 0; i < COUNT_OF(irregular_twins); i++) {
        if (strcmp(target, irregular_twins[i].in_place) == 0)
            return irregular_twins[i].pure;
    }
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
    if (node->aliases || node_calls(node, "aten.view.dtype"))
        return VIEW_SURELY;

    const struct op *op = op_find(node->target);
    if (op && op->view && !dtype_is_generated(node->args[0].node->type->dtype)) {
        bool may_copy =
            op->def->write_back == WRITE_BACK_RESHAPE && !node_calls(node, "aten.view.default");
        bool converts =
            node->type->kind == TYPE_TENSOR && node->type->dtype != node->args[0].node->type->dtype;
        return converts ? VIEW_NEVER : may_copy ? VIEW_PERHAPS : VIEW_SURELY;
    }
    if (op ||
        !(g_str_has_prefix(node->target, "aten.") || g_str_has_prefix(node->target, "prims.")))
        return VIEW_NEVER;
    g_autofree char *name = name_of_op(node->target);
    const struct op *namesake = op_find_name(name);
    return (namesake && namesake->view) || g_strv_contains(host_views, name) ? VIEW_PERHAPS
                                                                             : VIEW_NEVER;
}
