#include "daemon/graph/ops/table/traits.h"

#include <string.h>

#include "shared/scope.h"

static const struct op_traits traits[] = {
    { "_amp_update_scale_", .writes_otherwise = true },
    { "_batch_norm_with_update", .writes_otherwise = true },
    { "_cudnn_attention_forward_no_dropout_inplace", .writes_otherwise = true },
    { "_cummax_helper", .writes_otherwise = true },
    { "_cummin_helper", .writes_otherwise = true },
    { "_flash_attention_forward_no_dropout_inplace", .writes_otherwise = true },
    { "_fused_moving_avg_obs_fq_helper", .writes_otherwise = true },
    { "batch_norm_gather_stats", .writes_otherwise = true },
    { "batch_norm_gather_stats_with_counts", .writes_otherwise = true },
    { "batch_norm_update_stats", .writes_otherwise = true },
    { "fill_diagonal_", .writes_otherwise = true },
    { "fused_moving_avg_obs_fake_quant", .writes_otherwise = true },
    { "resize_as_", .writes_otherwise = true },
    { "rrelu_with_noise", .writes_otherwise = true },
    { "rrelu_with_noise_", .writes_otherwise = true },
    { "set_", .writes_otherwise = true },
    { "set_data", .writes_otherwise = true },

    { "_batch_norm_impl_index", .updates_statistics = true },
    { "_native_batch_norm_legit", .updates_statistics = true },
    { "batch_norm", .updates_statistics = true },
    { "cudnn_batch_norm", .updates_statistics = true },
    { "instance_norm", .updates_statistics = true },
    { "miopen_batch_norm", .updates_statistics = true },
    { "native_batch_norm", .updates_statistics = true },

    { "_autocast_to_full_precision", .may_view = true },
    { "_autocast_to_reduced_precision", .may_view = true },
    { "_conj", .may_view = true },
    { "_fw_primal", .may_view = true },
    { "_make_dual", .may_view = true },
    { "_neg_view", .may_view = true },
    { "_unpack_dual", .may_view = true },
    { "adjoint", .may_view = true },
    { "as_tensor", .may_view = true },
    { "broadcast_in_dim", .may_view = true },
    { "coalesce", .may_view = true },
    { "collapse_view", .may_view = true },
    { "conj", .may_view = true },
    { "conj_physical", .may_view = true },
    { "cpu", .may_view = true },
    { "cuda", .may_view = true },
    { "data", .may_view = true },
    { "dsplit", .may_view = true },
    { "hsplit", .may_view = true },
    { "imag", .may_view = true },
    { "lift", .may_view = true },
    { "mH", .may_view = true },
    { "matrix_H", .may_view = true },
    { "pin_memory", .may_view = true },
    { "real", .may_view = true },
    { "slice_inverse", .may_view = true },
    { "split_dim", .may_view = true },
    { "to_dense", .may_view = true },
    { "unflatten_dense_tensors", .may_view = true },
    { "view_of", .may_view = true },
    { "view_of_dtype", .may_view = true },
    { "vsplit", .may_view = true },

    { "atleast_1d", .views_list = VIEWS_EACH_ITEM },
    { "atleast_2d", .views_list = VIEWS_EACH_ITEM },
    { "atleast_3d", .views_list = VIEWS_EACH_ITEM },
    { "broadcast_tensors", .views_list = VIEWS_EACH_ITEM },
    { "cartesian_prod", .views_list = VIEWS_ONLY_ITEM },
    { "einsum", .views_list = VIEWS_ONLY_ITEM, .list_position = 1 },
    { "flatten_dense_tensors", .views_list = VIEWS_ONLY_ITEM },
    { "meshgrid", .views_list = VIEWS_EACH_ITEM },
};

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

const struct op_traits *op_traits(const char *name)
{
    static const struct op_traits none;
    for (size_t i = 0; i < COUNT_OF(traits); i++) {
        if (strcmp(name, traits[i].name) == 0)
            return &traits[i];
    }
    return &none;
}

const char *irregular_twin(const char *target)
{
    for (size_t i = 0; i < COUNT_OF(irregular_twins); i++) {
        if (strcmp(target, irregular_twins[i].in_place) == 0)
            return irregular_twins[i].pure;
    }
    return NULL;
}
