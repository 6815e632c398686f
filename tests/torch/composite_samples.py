"""Samples for the other names of ops, and for the layers that torch.export leaves whole."""

import torch

aten = torch.ops.aten


def aliases():
    x, y, unit = torch.randn(3, 5), torch.randn(3, 5), torch.rand(3, 5)
    for name in ("absolute", "arccos", "arcsin", "arctan", "arcsinh", "arctanh", "fix"):
        yield getattr(aten, name).default, (unit,)
    for name in ("subtract", "divide", "not_equal", "less", "less_equal", "greater"):
        yield from [(getattr(aten, name).Tensor, (x, y)), (getattr(aten, name).Scalar, (x, 0.5))]
    yield from [
        (aten.greater_equal.Tensor, (x, y)),
        (aten.greater_equal.Scalar, (x, 0.5)),
        (aten.divide.Tensor_mode, (x, y), {"rounding_mode": "floor"}),
        (aten.divide.Scalar_mode, (x, 0.25), {"rounding_mode": "trunc"}),
        (aten.arccosh.default, (unit + 1,)),
        (aten.arctan2.default, (x, y)),
        (aten.clip.Tensor, (x, y, unit)),
        (aten.special_logit.default, (unit,)),
        (aten.special_xlogy.default, (x, unit)),
        (aten.special_softmax.default, (x, 0)),
        (aten.special_log_softmax.default, (x, 0)),
        (aten.special_logsumexp.default, (x, [0])),
        (aten.linalg_matmul.default, (x, y.t())),
        (aten.ger.default, (x[0], y[1])),
        (aten.row_stack.default, ([x, y[0]],)),
        (aten.frobenius_norm.dim, (x, [0])),
        (aten.norm.ScalarOpt_dtype, (x, 1), {"dtype": torch.float64}),
        (aten.norm.ScalarOpt_dim_dtype, (x, 3, [1], True), {"dtype": torch.float64}),
        (aten.norm_except_dim.default, (x, 2, 1)),
        (aten.native_channel_shuffle.default, (torch.randn(2, 6, 3), 2)),
        (aten._is_any_true.default, (x > 1,)),
        (aten._is_all_true.default, (x > 1,)),
    ]


def products():
    x, y, z = torch.randn(2, 3, 4), torch.randn(2, 5, 4), torch.randn(5, 5)
    equations = {
        "bik,bjk->bij": [x, y],
        "bjk, bik -> ibj": [y, x],
        "...ik,...jk": [x, y[:1]],
        "bik,bJk,JJ->i": [x, y, z],
        "...k,l->l": [x, z[0]],
        "ii": [z],
        "ijk->kij": [x],
    }
    for equation, operands in equations.items():
        yield aten.einsum.default, (equation, operands)
    yield aten.einsum.default, ("bik,bjk,jl->bil", [x, y, z]), {"path": [1, 2, 0, 1]}
    ends = torch.tensor([2, 2, 7], dtype=torch.int32)
    yield aten._grouped_mm.default, (torch.randn(7, 8), torch.randn(3, 12, 8).mT, ends)


def recurrent_layers():
    x, h = torch.randn(3, 2, 4), torch.randn(4, 2, 5)
    for name, gates in (("gru", 3), ("rnn_tanh", 1), ("rnn_relu", 1), ("lstm", 4)):
        sizes = [(5 * gates, 4), (5 * gates, 5), (5 * gates,), (5 * gates,)]
        first = [torch.randn(size) / 2 for size in sizes]
        second = [torch.randn(5 * gates, 10) / 2, *first[1:]]
        states = [h[0], h[1]] if name == "lstm" else h[0]
        yield getattr(aten, f"{name}_cell").default, (x[0], states, *first)
        if name != "lstm":
            both_ways = first * 2 + second * 2
            yield getattr(aten, name).input, (x, h, both_ways, True, 2, 0.0, False, True, False)
    one_way = [torch.randn(15, 4), torch.randn(15, 5)]
    yield aten.gru.input, (x.transpose(0, 1), h[:1], one_way, False, 1, 0.0, False, False, True)


def transformer_layers():
    x, y = torch.randn(2, 2, 5, 8)
    projections = [torch.randn(size) / 3 for size in ((24, 8), (24,), (8, 8), (8,))]
    rest = [torch.randn(size) / 3 for size in [(8,)] * 4 + [(6, 8), (6,), (8, 6), (8,)]]
    later, padding = torch.ones(5, 5).triu(1).bool(), torch.arange(5) > torch.tensor([[4], [2]])
    both = (later | padding[:, None, None]).expand(2, 2, 5, 5)
    for mask, kind in ((None, None), (later, 0), (padding, 1), (both, 2)):
        attention = (8, 2, *projections, mask, kind != 1, kind == 0, kind)
        yield aten._native_multi_head_attention.default, (x, y, y, *attention)
        layer = (8, 2, *projections, kind == 0, kind == 1, 1e-5, *rest, mask, kind)
        yield aten._transformer_encoder_layer_fwd.default, (x, *layer)


def searches():
    x, counts = torch.randn(3, 5), torch.tensor([2, 0, 3])
    holes = torch.cat([torch.arange(90.0), torch.tensor([torch.nan, torch.inf])])
    edges = torch.tensor([-1, 0, 0, 2, torch.nan])
    wanted = torch.tensor([[3, 3.5, -1], [torch.nan, torch.inf, 0]])
    yield from [
        (aten.isin.Tensor_Tensor, (wanted, holes)),
        (aten.isin.Tensor_Tensor, (wanted, holes[:-1].flip(0))),
        (aten.isin.Tensor_Scalar, (counts, 2), {"invert": True}),
        (aten.isin.Scalar_Tensor, (3, counts)),
        (aten.bucketize.Tensor, (wanted, edges), {"right": True}),
        (aten.bucketize.Scalar, (0, edges)),
        (aten.searchsorted.Scalar, (counts.sort().values, 2.5)),
        (aten.histc.default, (counts.float(), 4, 0, 3)),
        (aten.repeat_interleave.self_Tensor, (x, counts, 0), {"output_size": 5}),
        (aten.repeat_interleave.Tensor, (counts.int(),)),
        (aten.where.default, (x > 0,)),
        (aten.nonzero_numpy.default, (counts,)),
    ]


def others():
    x, image, volume = torch.randn(3, 5), torch.randn(2, 4, 9, 7), torch.randn(2, 4, 3, 5, 4)
    for name in ("feature_dropout", "alpha_dropout", "feature_alpha_dropout"):
        yield getattr(aten, name).default, (image, 0.5, False)
    for name in ("hann_window", "hamming_window", "blackman_window"):
        yield from [(getattr(aten, name).default, (7,)), (getattr(aten, name).periodic, (6, False))]
    for name in ("atleast_1d", "atleast_2d", "atleast_3d"):
        yield getattr(aten, name).Sequence, ([x, x[0].clone(), torch.tensor(2.0)],)
    for side in ("left", "right"):
        yield aten.pad_sequence.default, ([x, x[:1] + 1], side == "left", -1.0, side)
    for name, given, size, aligns in [
        ("_upsample_bilinear2d_aa", image, [4, 9], [False]),
        ("_upsample_bicubic2d_aa", image, [4, 3], [True]),
        ("upsample_trilinear3d", volume, [4, 3, 5], [False]),
        ("upsample_nearest3d", volume, [4, 3, 5], []),
        ("_upsample_nearest_exact3d", volume, [4, 3, 5], []),
    ]:
        op, backward = getattr(aten, name), getattr(aten, f"{name}_backward")
        yield op.default, (given, size, *aligns)
        yield op.vec, (given, None, *aligns, [0.6] * len(size))
        yield backward.default, (op(given, size, *aligns, None), size, list(given.shape), *aligns)
    for groups in (1, 2, 4):
        weight, bias = torch.randn(4, 4 // groups, 2, 3, 2) / 4, torch.randn(4)
        yield aten.conv3d.default, (volume, weight, bias, [2, 1, 1], [1, 1, 0], [2, 1, 1], groups)
    bags = (x, torch.tensor([2, 0, 1, 1]), torch.tensor([0, 3]))
    yield from [
        (aten.embedding_bag.default, (*bags, False, 1)),
        (aten._embedding_bag_forward_only.default, (*bags, False, 1)),
        (aten.instance_norm.default, (image, *[None] * 4, True, 0.1, 1e-5, False)),
        (aten.meshgrid.default, ([x[0].clone(), x[:, 0].clone()],)),
        (aten.affine_grid_generator.default, (torch.randn(2, 2, 3), [2, 1, 4, 5], False)),
        (aten.affine_grid_generator.default, (torch.randn(2, 3, 4), [2, 1, 2, 1, 3], True)),
        (aten.kron.default, (x, image[0, :, :2, :2].clone())),
        (aten.max_pool3d.default, (volume, [2, 3, 2], [1, 2, 1], [1, 1, 0])),
        (aten.trapezoid.dx, (x,), {"dx": 0.5}),
        (aten._euclidean_dist.default, (x, x + 1)),
        (aten.grid_sampler_3d.default, (volume, torch.randn(2, 2, 3, 2, 3), 0, 0, False)),
    ]


def composite_calls():
    for kind in (aliases, products, recurrent_layers, transformer_layers, searches, others):
        yield from kind()
