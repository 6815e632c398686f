"""What the backend leaves to PyTorch is right, counted and explained."""

import compiled
import pytest
import torch
from beside_eager import check, compile_strictly
from torch.fx.traceback import annotate

pytestmark = pytest.mark.usefixtures("fresh_backend")


@torch.library.custom_op("backend_test::double_and_clear", mutates_args=["spare"])
def double_and_clear(x: torch.Tensor, spare: torch.Tensor) -> torch.Tensor:
    if x.isnan().any():
        raise KeyError("a NaN")
    spare.zero_()
    return x * 2


double_and_clear.register_fake(lambda x, spare: torch.empty_like(x))

CYCLE = []
CYCLE.append(CYCLE)


def unsupported(x):
    with torch.autocast("cpu"):
        product = x @ x
    return torch.special.zeta(x.abs() + 2, 3), product


def custom(x):
    return double_and_clear(x + 1, x[0]) + x


def branches(x):
    return torch.cond(x.sum() > 0, torch.sin, torch.cos, (x + 1,)) * 2


def conjugates(x):
    return (torch.fft.fft(x).conj() * 1j).imag + 1


def cyclic(x):
    return x.sin() + 1


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (unsupported, "no code is generated for aten.special_zeta"),
        (custom, "backend_test.double_and_clear.default runs in Python"),
        (branches, "cond runs in Python"),
        (conjugates, "lazily conjugated"),
        (cyclic, "annotation loop contains itself"),
    ],
)
def test_each_reason_has_one_line_and_a_counter(function, reason, caplog):
    x = torch.randn(4, 4)
    with (
        torch.fx.traceback.preserve_node_meta(),
        annotate({"loop": CYCLE if function is cyclic else 0}),
    ):
        for _ in range(2):
            torch.compiler.reset()
            check(function, x, run=compile_strictly(function, strict=False))
        ((said, count),) = compiled.fallbacks().items()
        lines = [record.getMessage() for record in caplog.records if record.name == "compiled"]
        assert reason in said
        assert (count, lines) == (2, [f"compiled: falling back: {said}"])
        with pytest.raises(Exception, match=f"strict, but .*{reason}"):
            compile_strictly(function)(x)


def test_a_custom_op_raises_its_own_exception():
    with pytest.raises(KeyError, match="a NaN"):
        compile_strictly(custom, strict=False)(torch.full((2, 2), torch.nan))
