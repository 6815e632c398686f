"""What the backend leaves to PyTorch is right, counted and explained."""

import compiled
import pytest
import torch
from beside_eager import check, compile_strictly
from torch.fx.traceback import annotate

pytestmark = pytest.mark.usefixtures("fresh_backend")


@torch.library.custom_op("backend_test::double_and_clear", mutates_args=["spare"])
def double_and_clear(x: torch.Tensor, spare: torch.Tensor) -> torch.Tensor:
    doubled = double(x)
    spare.zero_()
    return doubled


double_and_clear.register_fake(lambda x, spare: torch.empty_like(x))

LIBRARY = torch.library.Library("backend_test", "FRAGMENT")
LIBRARY.define("tail(Tensor x) -> Tensor")
LIBRARY.impl("tail", lambda x: x[1:], "CompositeExplicitAutograd")


@torch.library.custom_op("backend_test::double", mutates_args=[])
def double(x: torch.Tensor) -> torch.Tensor:
    if x.isnan().any():
        raise KeyError("a NaN")
    return x * 2


double.register_fake(torch.empty_like)

CYCLE = []
CYCLE.append(CYCLE)


def unsupported(x):
    with torch.autocast("cpu"):
        product = x @ x
    return torch.special.zeta(x.abs() + 2, 3), product


def custom(x):
    return double_and_clear(x + 1, x[0]) + x


def changes_a_view(x):
    return torch.ops.backend_test.tail(x).add_(1) * x[0]


def branches(x):
    return torch.cond(x.sum() > 0, torch.sin, torch.cos, (x + 1,)) * 2


def conjugates(x):
    return torch.fft.fft(x).conj().imag + 1


def cyclic(x):
    return x.sin() + 1


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (unsupported, "no code is generated for aten.special_zeta"),
        (custom, "backend_test.double_and_clear.default runs in Python"),
        (changes_a_view, "backend_test.tail returns a view of its argument"),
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


@pytest.mark.parametrize("function", [custom, double])
def test_a_custom_op_raises_its_own_exception(function):
    with pytest.raises(KeyError, match="a NaN"):
        compile_strictly(lambda x: function(x + 1), strict=False)(torch.full((2, 2), torch.nan))
