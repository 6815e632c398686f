"""Fused regions of real models. Each takes a number of tokens and a width, and gives a function
with its inputs."""

import torch
import torch.nn.functional as F

aten = torch.ops.aten
BF16 = torch.bfloat16
HEAD = 64


def randn(*shape, dtype=torch.float32):
    return torch.randn(*shape).to(dtype)


def bias_gelu(n, d):
    return lambda x, b: (F.gelu(x + b),), [randn(n, d), randn(d)]


def gelu_tanh_bf16(n, d):
    return lambda x: (F.gelu(x, approximate="tanh"),), [randn(n, d, dtype=BF16)]


def gelu_backward(n, d):
    def run(grad, x):
        grad_x = aten.gelu_backward(grad, x)
        return grad_x, grad_x.sum(0)

    return run, [randn(n, d), randn(n, d)]


def swiglu(n, d):
    return lambda gate, up: (F.silu(gate) * up,), [randn(n, d), randn(n, d)]


def swiglu_backward_bf16(n, d):
    def run(grad, gate, up):
        return aten.silu_backward(grad * up, gate), grad * F.silu(gate)

    return run, [randn(n, d, dtype=BF16) for _ in range(3)]


def residual_layer_norm(n, d):
    def run(x, y, weight, bias):
        total = x + y
        return total, *aten.native_layer_norm(total, [d], weight, bias, 1e-5)

    return run, [randn(n, d), randn(n, d), randn(d), randn(d)]


def layer_norm_backward(n, d):
    def run(grad, x, mean, rstd, weight, bias):
        return aten.native_layer_norm_backward(grad, x, [d], mean, rstd, weight, bias, [True] * 3)

    x, weight, bias = randn(n, d), randn(d), randn(d)
    _, mean, rstd = aten.native_layer_norm(x, [d], weight, bias, 1e-5)
    return run, [randn(n, d), x, mean, rstd, weight, bias]


def rms_norm_bf16(n, d):
    def run(x, weight):
        wide = x.float()
        return (weight * (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-6)).to(BF16),)

    return run, [randn(n, d, dtype=BF16), randn(d, dtype=BF16)]


def rms_norm_backward(n, d):
    def run(grad, x, rstd, weight):
        scaled = grad * weight
        dot = (scaled * x).sum(-1, keepdim=True)
        return scaled * rstd - x * (dot * rstd.pow(3) / d), (grad * (x * rstd)).sum(0)

    return run, [randn(n, d), randn(n, d), torch.rand(n, 1) + 0.5, randn(d)]


def masked_softmax(n, d):
    def run(scores, mask):
        return (torch.softmax(scores * 0.125 + mask, -1),)

    length = d // 4
    mask = torch.full((n // 4, length), float("-inf")).triu(1)
    return run, [randn(16, n // 4, length), mask]


def softmax_backward(n, d):
    def run(grad, y):
        return (aten._softmax_backward_data(grad, y, -1, torch.float32),)

    return run, [randn(n, d), randn(n, d).softmax(-1)]


def cross_entropy(n, d):
    return lambda x, target: (F.cross_entropy(x, target),), [randn(n, d), torch.randint(d, (n,))]


def cross_entropy_backward(n, d):
    def run(grad, log_p, target, total):
        grad_log_p = aten.nll_loss_backward(grad, log_p, target, None, 1, -100, total)
        return (aten._log_softmax_backward_data(grad_log_p, log_p, 1, torch.float32),)

    log_p = randn(n, d).log_softmax(-1)
    return run, [torch.tensor(1.0), log_p, torch.randint(d, (n,)), torch.tensor(float(n))]


def rotary_embedding(n, d, dtype=torch.float32):
    def run(q, cos, sin):
        q = q.view(1, n, d // HEAD, HEAD).transpose(1, 2)
        rotated = torch.cat((-q[..., HEAD // 2 :], q[..., : HEAD // 2]), -1)
        return (q * cos + rotated * sin,)

    return run, [randn(n, d, dtype=dtype), randn(n, HEAD, dtype=dtype), randn(n, HEAD, dtype=dtype)]


def rotary_embedding_bf16(n, d):
    return rotary_embedding(n, d, BF16)


def adam_step(n, d):
    def run(parameter, grad, mean, square, step):
        mean.lerp_(grad, 0.1)
        square.mul_(0.999).addcmul_(grad, grad, value=0.001)
        denominator = square.sqrt() / (1 - 0.999**step).sqrt() + 1e-8
        parameter.sub_(1e-3 / (1 - 0.9**step) * mean / denominator)
        return ()

    return run, [randn(n, d), randn(n, d), randn(n, d), torch.rand(n, d), torch.tensor(10.0)]


def transposed_add_relu(n, d):
    return lambda x, y: (torch.relu(x + y.t()),), [randn(n, d), randn(d, n)]


def transposed_softmax(n, d):
    return lambda x: (torch.softmax(x, 0),), [randn(n, d)]


CASES = [
    bias_gelu,
    gelu_tanh_bf16,
    gelu_backward,
    swiglu,
    swiglu_backward_bf16,
    residual_layer_norm,
    layer_norm_backward,
    rms_norm_bf16,
    rms_norm_backward,
    masked_softmax,
    softmax_backward,
    cross_entropy,
    cross_entropy_backward,
    rotary_embedding,
    rotary_embedding_bf16,
    adam_step,
    transposed_add_relu,
    transposed_softmax,
]
