"""Regions of other kinds, at shapes that suit no vector. Each is a function and what makes its
inputs; a name that ends in "dynamic" is compiled for any sizes."""

import torch
import torch.nn.functional as F
from region_cases import BF16, aten, randn


def channels_last(*shape):
    return randn(*shape).contiguous(memory_format=torch.channels_last)


def integers(limit, *shape, dtype=torch.int64):
    return torch.randint(limit, shape, dtype=dtype)


def batch_norm_backward(grad, x, weight, mean, rstd):
    return aten.native_batch_norm_backward(
        grad, x, weight, None, None, mean, rstd, True, 1e-5, [True] * 3
    )


def decode_step(keys, values, key, value, query):
    keys[:, :, 211:212] = key
    values[:, :, 211:212] = value
    return ((keys * query).sum(-1).softmax(-1),)


def upsample(x):
    rows, columns = (torch.arange(3 * size) // 3 for size in x.shape[2:])
    return (x[:, :, rows[:, None], columns],)


CASES = {
    "RGB to grey, u8": (
        lambda x, w: ((x * w).sum(-1).to(torch.uint8),),
        lambda: [integers(256, 601, 797, 3, dtype=torch.uint8), torch.tensor([0.25, 0.5, 0.25])],
    ),
    "Cosine of rows of 7": (
        lambda a, b: (F.cosine_similarity(a, b),),
        lambda: [randn(60013, 7), randn(60013, 7)],
    ),
    "Standardised columns, tall": (
        lambda x: ((x - x.mean(0)) / x.std(0),),
        lambda: [randn(90001, 11)],
    ),
    "Maximum over a middle dimension": (lambda x: (x.amax(2),), lambda: [randn(3, 7, 53, 19, 43)]),
    "Huber loss, f64": (
        lambda x, y: (F.huber_loss(x, y),),
        lambda: [randn(599, 499, dtype=torch.float64) for _ in range(2)],
    ),
    "Instance norm, 5-D": (
        lambda x: (F.leaky_relu(F.instance_norm(x)),),
        lambda: [randn(2, 19, 23, 23, 37)],
    ),
    "Group norm, channels last, f16": (
        lambda x, w, b: (F.group_norm(x, 5, w, b),),
        lambda: [channels_last(3, 160, 37, 43).half(), randn(160).half(), randn(160).half()],
    ),
    "Batch norm backward, 11 x 13": (
        batch_norm_backward,
        lambda: [randn(23, 173, 11, 13), randn(23, 173, 11, 13), *randn(3, 173).clone()],
    ),
    "Pooling by windows of 5": (
        lambda x: (x.unfold(2, 5, 3).mean(-1),),
        lambda: [randn(7, 61, 2003)],
    ),
    "Upsampling by 3": (upsample, lambda: [randn(3, 17, 41, 47)]),
    "Replicated padding": (
        lambda x: (F.pad(x, (2, 1, 2, 1), mode="replicate") * 2,),
        lambda: [randn(5, 23, 71, 79)],
    ),
    "Skip connection, sliced": (
        lambda x, y: (torch.cat([x, y], 1).relu(),),
        lambda: [randn(3, 37, 71, 71)[..., 4:63, 4:63], randn(3, 29, 59, 59)],
    ),
    "Stack of five": (
        lambda x, y: (torch.stack([x, y, x * y, x * x, y * y], -1),),
        lambda: [randn(100019), randn(100019)],
    ),
    "Gather down columns": (
        lambda x, at: (x.gather(0, at),),
        lambda: [randn(331, 211), integers(331, 1201, 211)],
    ),
    "Embedding backward, bf16": (
        lambda grad, at: (aten.embedding_dense_backward(grad, at, 3001, 0, False),),
        lambda: [randn(1511, 328, dtype=BF16), torch.randperm(3001)[:1511].clone()],
    ),
    "Messages along edges": (
        lambda x, source, target: (torch.zeros_like(x).index_add(0, target, x[source]),),
        lambda: [randn(2711, 35), integers(2711, 30011), integers(2711, 30011)],
    ),
    "Positions from a mask": (
        lambda mask: (mask.cumsum(-1) * mask,),
        lambda: [randn(127, 2039) > 0],
    ),
    "Argmax of f16 logits": (
        lambda x: (x.argmax(-1),),
        lambda: [randn(29, 32003, dtype=torch.float16)],
    ),
    "Integer buckets": (
        lambda x, size: (x % size + x // 7,),
        lambda: [integers(10**6, 400009, dtype=torch.int32), torch.tensor(37, dtype=torch.int32)],
    ),
    "KV caches, updated and read": (
        decode_step,
        lambda: [randn(3, 5, length, 80) for length in (509, 509, 1, 1, 1)],
    ),
    "RMS norm, dynamic": (
        lambda x, w: (x * torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-6) * w,),
        lambda: [randn(3, 307, 577), randn(577)],
    ),
    "Bias gradient, dynamic": (
        lambda grad, y: ((grad * (y > 0)).sum((0, 1)),),
        lambda: [randn(13, 211, 157), randn(13, 211, 157)],
    ),
    "Softmax of 100 MB": (lambda x: (x.softmax(1),), lambda: [randn(41, 607, 1009)]),
    "Channels first to last, 70 MB": (
        lambda x: (x.permute(0, 2, 3, 1).contiguous(),),
        lambda: [randn(19, 83, 101, 109)],
    ),
}
