"""Samples for the overloads that no OpInfo reaches, and for arguments that none tries."""

import op_table
import torch
import torch._inductor.inductor_prims  # registers prims.fma
from compiled import _recurrent  # noqa: F401 (registers compiled.lstm_steps)
from composite_samples import composite_calls
from samples import case_of, pool
from special_samples import special_calls

aten, prims = torch.ops.aten, torch.ops.prims


def calls():
    x, y, wide = torch.randn(3, 5), torch.randn(3, 5), torch.randn(2, 5, 3, 4)
    n, m = torch.randint(-9, 9, (3, 5)), torch.randint(1, 5, (3, 5), dtype=torch.int32)
    rows, mask = torch.tensor([2, 0]), x > 0
    gain, spread = torch.randn(5), torch.rand(5) + 0.5
    last = wide.contiguous(memory_format=torch.channels_last)

    for name in ("multiply", "true_divide", "floor_divide", "fmod"):
        yield getattr(aten, name).Scalar, (x, -0.3)
        yield getattr(aten, name).Scalar, (n, 2)
    for name in ("bitwise_and", "bitwise_or", "bitwise_xor"):
        yield getattr(aten, name).Scalar, (n, 6)
        yield getattr(aten, name).Scalar_Tensor, (6, m)
    for name in ("__and__", "__or__", "__xor__", "__lshift__", "__rshift__"):
        yield getattr(aten, name).Tensor, (n, m)
        yield getattr(aten, name).Scalar, (n, 3)
    for op in (aten.bitwise_left_shift, aten.bitwise_right_shift):
        yield op.Tensor_Scalar, (n, 2)
        yield op.Scalar_Tensor, (-77, m)
    yield aten.argsort.stable, (n,), {"stable": True, "descending": True}
    yield aten.topk.default, (x, 2, 0)
    fused = aten._scaled_dot_product_flash_attention_for_cpu.default
    fused_backward = aten._scaled_dot_product_flash_attention_for_cpu_backward.default
    heads = (wide, wide.cos(), wide.sin())
    yield aten.scaled_dot_product_attention.default, heads
    yield fused, heads
    yield fused_backward, (wide.tanh(), *heads, *fused(*heads), 0.0, False)
    for mode in (None, "floor", "trunc"):
        yield aten.div.Scalar_mode, (n, -2), {"rounding_mode": mode}
    for training in (True, False):
        statistics = (gain + 1, spread, training, 0.1, 1e-5)
        yield aten._native_batch_norm_legit_functional.default, (last, gain, -gain, *statistics)
    for v, dim in ((wide, 0), (wide, 3), (gain, 0), (wide.bfloat16(), 0)):
        g = torch.norm_except_dim(v, 2, dim) + 1
        norms = aten._weight_norm_interface(v, g, dim)[1]
        yield aten._weight_norm.default, (v, g, dim)
        yield aten._weight_norm_interface.default, (v, g, dim)
        yield aten._weight_norm_interface_backward.default, (v.sin(), v, g, norms, dim)
    yield aten._weight_norm.default, (x, torch.tensor(2.0), -1)
    levels = torch.randint(-128, 128, (6, 32), dtype=torch.int8)
    yield aten._int_mm.default, (levels[:3].clone(), levels.t())
    yield aten._weight_int8pack_mm.default, (levels[:3] / 4, levels, torch.full((6,), 0.5))
    inputs, weight, steps = torch.randn(2, 3, 20), torch.randn(20, 5), torch.ops.compiled.lstm_steps
    hs, cs, gates = steps(inputs, weight, x, y)
    yield steps.default, (inputs, weight, x, y)
    yield torch.ops.compiled.lstm_steps_backward.default, (hs, hs + 1, gates, cs, weight, y)
    yield aten.lstm.input, (hs, [x[None], y[None]], [weight] * 2, False, 1, 0.0, *[False] * 3)
    xs, ys = [x, wide], [y.t().contiguous().t(), last.abs()]
    for name in ("abs", "neg", "sign", "sqrt", "rsqrt", "reciprocal", "zero"):
        yield getattr(aten, f"_foreach_{name}").default, ([spread, last.abs()],)
    for name in ("add", "sub", "mul", "div", "maximum", "minimum", "clamp_min", "clamp_max"):
        op = getattr(aten, f"_foreach_{name}")
        yield from [(op.List, (ys, xs)), (op.Scalar, (ys, 0.5)), (op.ScalarList, (xs, [2, -0.5]))]
    for op in (aten._foreach_add, aten._foreach_mul, aten._foreach_div):
        yield op.Tensor, (xs, torch.tensor(3.0))
    for op in (aten._foreach_addcmul, aten._foreach_addcdiv):
        yield from [(op.Scalar, (xs, ys, xs, 0.5)), (op.ScalarList, (xs, ys, ys, [2, -0.5]))]

    yield from [
        (aten._foreach_lerp.Scalar, (xs, ys, 0.9)),
        (aten._foreach_lerp.List, (xs, ys, ys)),
        (aten._foreach_pow.Scalar, (xs, 2)),
        (aten._foreach_pow.List, ([spread], [gain])),
        (aten._foreach_pow.ScalarAndTensor, (0.9, xs)),
        (aten._foreach_norm.Scalar, (xs,)),
        (aten._foreach_copy.default, (xs, ys)),
        (aten.moveaxis.int, (wide, 0, 2)),
        (aten.moveaxis.intlist, (wide, [0, 1], [3, 0])),
        (aten.swapaxes.default, (wide, 1, -1)),
        (aten.norm.Scalar, (x, 3)),
        (aten.norm.ScalarOpt_dim, (x, None, [1], True)),
        (prims.broadcast_in_dim.default, (x, [3, 2, 5], [0, 2])),
        (prims.fma.default, (x, y, x)),
        (aten.multiply.Tensor, (x, n)),
        (aten.remainder.Scalar_Tensor, (2.5, x)),
        (aten.pow.Scalar, (2, x)),
        (aten.negative.default, (x,)),
        (aten.clamp.default, (n, -2.5)),
        (aten.clamp.default, (x, None, 0.5)),
        (aten.clip.default, (x, -0.5, 0.5)),
        (aten.clamp_max.default, (x, 0.5)),
        (aten.where.ScalarOther, (mask, x, 2)),
        (aten.where.ScalarSelf, (mask, 0.5, n)),
        (aten.where.Scalar, (mask, 1, 0.5)),
        (aten.xlogy.Scalar_Self, (2, spread)),
        (aten.xlogy.Scalar_Other, (x, 3)),
        (aten._cdist_forward.default, (x, y, 3.0, None)),
        (aten.copysign.Scalar, (x, -1)),
        (aten.eye.default, (3,)),
        (aten.arange.default, (4,)),
        (aten.squeeze.default, (x[:1],)),
        (aten.tensor_split.indices, (x, [1, 4], 1)),
        (aten.replication_pad1d.default, (x, [2, 1])),
        (aten.replication_pad1d_backward.default, (y, x[:, :2].clone(), [2, 1])),
        (aten._native_batch_norm_legit.no_stats, (wide, gain, None, True, 0.1, 1e-5)),
        (aten.batch_norm.default, (x[:0], None, None, gain, spread, True, 0.1, 1e-5, False)),
        (aten.scatter.value_reduce, (x, 1, m.long(), 0.5), {"reduce": "add"}),
        (aten.scatter.reduce, (x, 1, m.long(), y), {"reduce": "multiply"}),
        (aten._fused_rms_norm.default, (x, [5], gain, None)),
        (aten._native_batch_norm_legit_no_training.default, (x, gain, None, -gain, spread, 0, 0.1)),
        (aten.nll_loss.default, (x, m[:, 0].long())),
        (aten.nll_loss2d.default, (wide, torch.randint(5, (2, 3, 4)), spread)),
        (aten._reshape_alias.default, (x, [15], [1])),
        (aten.view.dtype, (x, torch.int32)),
        (aten.movedim.int, (wide, 1, -1)),
        (aten.swapdims.default, (wide, 0, 2)),
        (aten.numpy_T.default, (x,)),
        (aten.split.sizes, (x, [1, 4], 1)),
        (aten.unsafe_split_with_sizes.default, (x, [1, 2])),
        (aten.contiguous.default, (last,)),
        (aten.to.other, (x, n)),
        (aten.to.dtype_layout, (x,), {"dtype": torch.float64}),
        (aten.type_as.default, (n, x)),
        (aten.concat.default, ([x, n],)),
        (aten.concatenate.default, ([last, last], 1)),
        (aten.slice_scatter.default, (x, y[:, :2].clone(), 1, -4, None, 2)),
        (aten.slice_scatter.default, (x.t(), y.t()[:3], 0, 1, -1)),
        (aten.resize.default, (x, [2, 4])),
        (aten.all.default, (mask,)),
        (aten.all.dims, (mask, [1])),
        (aten.any.dim, (mask, 0)),
        (aten.lerp.Tensor, (x, y, spread)),
        (aten.std.dim, (x, [1])),
        (aten.tensor_split.sections, (x, 2, 1)),
        (aten.any.dims, (mask, [0, 1])),
        (aten.narrow.default, (x, 1, -3, 2)),
        (aten.var_mean.dim, (x, [0])),
        (aten.reflection_pad3d.default, (wide, [1, 2, 0, 1, 2, 0])),
        (
            aten.reflection_pad3d_backward.default,
            (torch.randn(2, 7, 4, 7), wide, [1, 2, 0, 1, 2, 0]),
        ),
        (aten.zero.default, (last,)),
        (aten.copy.default, (x.t(), m[:, 0].clone())),
        (aten.copy.default, (x, gain)),
        (aten.fill.Tensor, (x, torch.tensor(2.0))),
        (aten.index.Tensor, (wide, [rows - 1, None, rows])),
        (aten.index.Tensor, (wide, [None, None, mask[:, :4].clone()])),
        (aten.index_put.default, (x, [mask], torch.tensor(7.0))),
        (aten.index_put.default, (x, [mask], y[mask], True)),
        (aten._unsafe_index.Tensor, (x, [None, rows])),
        (aten._unsafe_index_put.default, (x, [rows], gain, True)),
        (aten._index_put_impl.default, (x, [rows], gain)),
        (aten.native_layer_norm.default, (x.bfloat16(), [5], gain, gain, 1e-5)),
        (aten.sym_size.int, (x, -1)),
        (aten.sym_stride.int, (last, 2)),
        (aten.sym_numel.default, (x,)),
        (aten.sym_storage_offset.default, (x,)),
        (aten.sym_is_contiguous.default, (last, torch.channels_last)),
        (aten._assert_scalar.default, (True, "it holds")),
        (aten._assert_async.default, (torch.tensor(True),)),
        (aten._assert_async.msg, (torch.tensor(2), "it holds")),
        (aten._assert_tensor_metadata.default, (x, [3, 5], None, torch.float32)),
        (aten.sym_constrain_range.default, (4,), {"min": 4}),
        (aten.sym_constrain_range_for_size.default, (4,), {"max": 9}),
        (prims.convert_element_type.default, (x, torch.float16)),
    ]
    options = {"dtype": torch.int32, "device": torch.device("cpu"), "requires_grad": False}
    yield prims.iota.default, (5,), {"start": 3, "step": -2, **options}
    for rank, image in ((1, wide[0]), (2, wide)):
        op, size = getattr(aten, f"_upsample_nearest_exact{rank}d"), [7] * rank
        backward = getattr(aten, f"_upsample_nearest_exact{rank}d_backward")
        yield from [(op.default, (image, size)), (op.vec, (image, None, [1.7] * rank))]
        yield backward.default, (op(image, size), size, list(image.shape))
    yield from special_calls()
    yield from composite_calls()


def extra_cases():
    torch.manual_seed(0)
    return [case_of(op, args, *rest or [{}]) for op, args, *rest in calls()]


def all_samples(sweep):
    """OpInfo's and these by target, without the in-place and `_copy` forms."""
    found = {target: list(each) for target, each in pool(sweep).items()}
    for case in extra_cases():
        found.setdefault(str(case.op), []).append(case)
    return {target: each for target, each in found.items() if not op_table.rows()[target]["twin"]}
