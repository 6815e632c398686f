"""Calls of the special, quantizing and bit-viewing overloads that no OpInfo reaches."""

import torch
import torch.ao.quantization.fx._decomposed  # registers quantized_decomposed

aten, quantized = torch.ops.aten, torch.ops.quantized_decomposed

POLYNOMIALS = [
    f"{shifted}chebyshev_polynomial_{kind}" for shifted in ("", "shifted_") for kind in "tuvw"
]
POLYNOMIALS += ["hermite_polynomial_h", "hermite_polynomial_he"]
POLYNOMIALS += ["laguerre_polynomial_l", "legendre_polynomial_p"]


def quantizing_calls(x, dtype, low, high):
    """Along dimension 1 of x, where they go by channel."""
    scale, zero = torch.tensor(0.02), torch.tensor([3])
    scales, zeros = torch.rand(x.shape[1]) / 20 + 0.01, torch.randint(9, x.shape[1:2])
    levels = quantized.quantize_per_tensor(x, 0.02, 3, low, high, dtype)
    bounds = torch.tensor(low), torch.tensor(high)
    for op, given, keywords in (
        (quantized.quantize_per_tensor, x, {}),
        (quantized.dequantize_per_tensor, levels, {"out_dtype": x.dtype}),
    ):
        yield op.default, (given, 0.02, 3, low, high, dtype), keywords
        yield op.tensor, (given, scale, zero, low, high, dtype), keywords
        yield op.tensor2, (given, scale.double(), zero, *bounds, dtype), keywords
    for each in (scales.double(), scales.to(x.dtype)):
        yield quantized.quantize_per_channel.default, (x, each, zeros, 1, low, high, dtype), {}
        for points in (zeros, None) if dtype in (torch.int8, torch.uint8) else ():
            arguments = (levels, each, points, 1, low, high, dtype)
            yield quantized.dequantize_per_channel.default, arguments, {"out_dtype": x.dtype}


def special_calls():
    x, n = torch.randn(3, 5), torch.randint(-1, 6, (3, 5))
    for name in POLYNOMIALS:
        op = getattr(aten, f"special_{name}")
        yield from [(op.default, (x, n)), (op.x_scalar, (0.3, n)), (op.n_scalar, (x, 3))]
    for op in (aten.special_zeta, aten.special_xlog1py):
        yield from [(op.self_scalar, (2.5, x.abs())), (op.other_scalar, (x.abs() + 1.5, 2))]
    for name in [
        "digamma",
        "psi",
        "erf",
        "erfc",
        "erfinv",
        "exp2",
        "expit",
        "expm1",
        "gammaln",
        "i0",
        "log1p",
        "sinc",
    ]:
        yield getattr(aten, f"special_{name}").default, (x,)
    for op in (aten.special_gammainc, aten.special_gammaincc):
        yield op.default, (x.abs(), x.exp())
    yield aten.special_polygamma.default, (2, x.abs())
    yield aten.special_multigammaln.default, (x.abs() + 2, 3)
    yield from quantizing_calls(x, torch.int8, -128, 127)
    yield torch.ops.prims.div.default, (x, x.cos())
    yield torch.ops.prims.div.default, (n, n.abs() - 7)
    yield aten._logcumsumexp.default, (x, 0)
    yield aten.view.dtype, (x, torch.int8)
