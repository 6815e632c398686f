#include "daemon/graph/passes/helpers/effects.h"

#include <string.h>

#include "daemon/graph/ir/target.h"
#include "daemon/graph/ops/table/table.h"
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
    "_cudnn_attention_forward_no_dropout_inplace",
    "_cummax_helper",
    "_cummin_helper",
    "_flash_attention_forward_no_dropout_inplace",
    "_fused_moving_avg_obs_fq_helper",
    "batch_norm_gather_stats",
    "batch_norm_gather_stats_with_counts",
    "batch_norm_update_stats",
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
static const char *const output_keywords[] = {
    "L",           "LD",      "LU",         "P",      "Q",       "U",        "X",      "a",
    "eigenvalues", "eigvals", "grad_input", "hist",   "inverse", "mantissa", "max",    "min",
    "out",         "out0",    "output",     "result", "sign",    "solution", "values", NULL,
};

/* Eager gives a view or an error, whether or not the strides that we assume allow one. */
static const char *const sure_views[] = {
    "aten._reshape_alias.default",
    "aten._unsafe_view.default",
    "aten.unflatten.int",
    "aten.view.default",
    "aten.view.dtype",
    "aten.view_as.default",
    "aten.view_as_complex.default",
    "aten.view_as_real.default",
    NULL,
};

/* Ops of aten and prims that may return a view, should they have no row. */
static const char *const host_views[] = {
    "_autocast_to_full_precision",
    "_autocast_to_reduced_precision",
    "_conj",
    "_fw_primal",
    "_make_dual",
    "_neg_view",
    "_unpack_dual",
    "adjoint",
    "alpha_dropout",
    "as_tensor",
    "broadcast_in_dim",
    "coalesce",
    "collapse_view",
    "conj",
    "conj_physical",
    "cpu",
    "cuda",
    "data",
    "dsplit",
    "feature_alpha_dropout",
    "feature_dropout",
    "hsplit",
    "imag",
    "lift",
    "mH",
    "matrix_H",
    "pin_memory",
    "real",
    "slice_inverse",
    "split_dim",
    "to_dense",
    "unflatten_dense_tensors",
    "view_of",
    "view_of_dtype",
    "vsplit",
    NULL,
};

/* Ops that may return views of the tensors in a list, though their schemas do not say so. */
static const struct {
    const char *name;
    size_t position;
    bool only_of_one; /* its one result is a view only if the list has one tensor */
} list_views[] = {
    { "atleast_1d", .position = 0 },
    { "atleast_2d", .position = 0 },
    { "atleast_3d", .position = 0 },
    { "broadcast_tensors", .position = 0 },
    { "cartesian_prod", .position = 0, .only_of_one = true },
    { "einsum", .position = 1, .only_of_one = true },
    { "flatten_dense_tensors", .position = 0, .only_of_one = true },
    { "meshgrid", .position = 0 },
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
    static const char *const norms[] = {
        "_batch_norm_impl_index",
        "_native_batch_norm_legit",
        "batch_norm",
        "cudnn_batch_norm",
        "instance_norm",
        "miopen_batch_norm",
        "native_batch_norm",
        NULL,
    };
    const struct arg *mean = node_arg(node, NORM_RUNNING_MEAN, "running_mean");
    const struct arg *training = node_arg(node, NORM_TRAINING, "training");
    return mean && mean->kind == ARG_NODE && training && training->kind == ARG_BOOL &&
           training->integer && g_strv_contains(norms, name);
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
    if (node->aliases || g_strv_contains(sure_views, node->target))
        return VIEW_SURELY;

    const struct op *op = op_find(node->target);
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
    return (namesake && namesake->view) || g_strv_contains(host_views, name) ? VIEW_PERHAPS
                                                                             : VIEW_NEVER;
}

const struct arg *node_viewed_list(const struct node *node)
{
    if (node->kind != NODE_CALL || !g_str_has_prefix(node->target, "aten."))
        return NULL;
    g_autofree char *name = name_of_op(node->target);
    for (size_t i = 0; i < COUNT_OF(list_views); i++) {
        if (strcmp(name, list_views[i].name) != 0)
            continue;
        const struct arg *list = node_arg(node, list_views[i].position, "tensors");
        if (list && list->kind == ARG_LIST && (list->count == 1 || !list_views[i].only_of_one))
            return list;
    }
    return NULL;
}
