"""The special functions over their whole ranges, where OpInfo tries only small arguments."""

import itertools

import cases
import mpmath
import pytest
import torch
from special_samples import POLYNOMIALS
from torch import special

FLOATS = [torch.float32, torch.float64]


def spaced(low, high):
    return torch.linspace(low, high, 211, dtype=torch.float64)


def powers(low, high):
    return 10 ** spaced(low, high)


def ndtri(p):
    with mpmath.workdps(340):
        return mpmath.sqrt(2) * mpmath.erfinv(2 * mpmath.mpf(p) - 1)


def scaled_k(order):
    return lambda x: mpmath.besselk(order, x) * mpmath.exp(x)


def scaled_i(order):
    return lambda x: mpmath.besseli(order, x) * mpmath.exp(-abs(x))


def unary_cases():
    real = torch.cat([spaced(-30, 30), spaced(-3, 3), powers(-30, 3), -powers(-30, 1.9)])
    names = [
        "airy_ai",
        "digamma",
        "entr",
        "erfcx",
        "i0",
        "i0e",
        "i1",
        "i1e",
        "log_ndtr",
        "spherical_bessel_j0",
    ]
    names += [f"bessel_{kind}{order}" for kind in "jy" for order in "01"]
    names += [f"modified_bessel_{kind}{order}" for kind in "ik" for order in "01"]
    names += [f"scaled_modified_bessel_k{order}" for order in "01"]
    for name in names:
        yield name, getattr(special, name), [real]
    for n in range(6):
        yield f"polygamma {n}", lambda x, n=n: special.polygamma(n, x), [real]
    shares = torch.cat([spaced(-0.1, 1.1), powers(-44, 0), 1 - powers(-16, 0)])
    yield "ndtri", special.ndtri, [shares]
    yield "erfinv", special.erfinv, [torch.cat([shares, -shares])]
    yield "multigammaln", lambda x: special.multigammaln(x, 3), [spaced(1.1, 50)]


def binary_cases():
    def grid(*axes):
        return [each.flatten() for each in torch.meshgrid(*axes, indexing="ij")]

    exponents = torch.tensor([1.001, 1.5, 2, 3, 7.5, 20, 61, 300], dtype=torch.float64)
    yield "zeta", special.zeta, grid(exponents, torch.cat([spaced(-12.3, 30), powers(-3, 9)]))
    for name in POLYNOMIALS:
        x = torch.cat([spaced(-1.5, 1.5), spaced(-1, 1)[::105]])
        yield name, getattr(special, name), grid(x, torch.arange(-1.0, 14).double())


def is_defined(function, inputs):
    try:
        function(*inputs)
    except RuntimeError:
        return False
    return True


@pytest.mark.parametrize("dtype", [*FLOATS, torch.bfloat16, torch.float16])
def test_they_match_eager(dtype):
    found = []
    for name, function, inputs in itertools.chain(unary_cases(), binary_cases()):
        given = [x.to(dtype, copy=True) for x in inputs]
        if is_defined(function, given):
            found.append(cases.Case(name, function, given, one_op=True))
    assert cases.check(found, cases.targets()[dtype == torch.float64 and -1]) == []


def test_tiny_results_are_exact_too():
    """Next to eager's, they would pass for any value within the absolute tolerance."""
    wide, positive = spaced(-25, 100)[::7], powers(-3, 4)[::7]
    references = [
        (special.airy_ai, mpmath.airyai, spaced(-2, 100)[::3]),
        (special.erfcx, lambda x: mpmath.erfc(x) * mpmath.exp(mpmath.mpf(x) ** 2), wide),
        (special.i0e, scaled_i(0), wide),
        (special.i1e, scaled_i(1), wide),
        (special.scaled_modified_bessel_k0, scaled_k(0), positive),
        (special.scaled_modified_bessel_k1, scaled_k(1), positive),
        (special.erfinv, mpmath.erfinv, powers(-300, -0.01)[::7]),
        (special.ndtri, ndtri, powers(-300, -0.01)[::30]),
        (special.digamma, mpmath.digamma, positive),
        (lambda x: special.polygamma(1, x), lambda x: mpmath.psi(1, x), positive),
        (lambda x: special.zeta(4.5, x), lambda x: mpmath.zeta(4.5, x), positive),
    ]
    inputs = [x.clone() for _, _, x in references]
    program = cases.compile_function(
        lambda *xs: [ours(x) for (ours, _, _), x in zip(references, xs, strict=True)], *inputs
    )
    for at, ((_, exact, x), actual) in enumerate(zip(references, program(*inputs), strict=True)):
        with mpmath.workdps(40):
            expected = x.new_tensor([float(exact(each)) for each in x.tolist()])
        assert (actual / expected - 1).abs().max() < 1e-12, f"function {at}"


@pytest.mark.parametrize("dtype", [*FLOATS, torch.bfloat16])
def test_logcumsumexp_over_a_range_that_exp_cannot_span(dtype):
    x = torch.linspace(-2000, 2000, 19 * 37).view(19, 37).to(dtype)
    x[2, :3], x[3, 5:7], x[4, 9] = -torch.inf, torch.inf, torch.nan
    found = [
        cases.Case(f"along {dim}", lambda x, dim=dim: x.logcumsumexp(dim), [x], one_op=True)
        for dim in (0, 1)
    ]
    assert cases.check(found) == []
