"""Input that eager refuses is refused through the backend too."""

import math

import pytest
import torch
import torch.nn.functional as F
from samples import REFUSALS, can_be_traced, raises

pytestmark = [pytest.mark.usefixtures("fresh_backend"), pytest.mark.filterwarnings("ignore")]


def is_accepted(function, args, kwargs):
    torch.compiler.reset()
    run = torch.compile(lambda: function(*args, **kwargs), backend="compiled", dynamic=False)
    return not raises(run)


def opinfo_errors():
    from torch.testing._internal.common_methods_invocations import op_db

    for info in op_db:
        for error in info.error_inputs("cpu") if info.error_inputs_func else ():
            sample = error.sample_input
            name = f"{info.full_name}: {error.error_regex}"
            yield name, info.op, (sample.input, *sample.args), sample.kwargs


def module_errors():
    from torch.testing._internal.common_modules import ModuleErrorEnum, module_db

    settings = {"device": "cpu", "dtype": torch.float32, "requires_grad": False, "training": True}
    for info in filter(lambda info: info.module_error_inputs_func, module_db):
        for error in info.module_error_inputs_func(info, **settings):
            if error.error_on == ModuleErrorEnum.FORWARD_ERROR:
                made, given = (
                    getattr(error.module_error_input, f"{each}_input")
                    for each in ("constructor", "forward")
                )
                module = info.module_cls(*made.args, **made.kwargs)
                yield f"{info.name}: {error.error_regex}", module, given.args, given.kwargs


@pytest.mark.parametrize("errors", [opinfo_errors, module_errors])
def test_pytorchs_own_error_inputs(errors, sweep):
    refused = [(name, *call) for name, *call in errors() if raises(call[0], *call[1], **call[2])]
    traced = [(name, *call) for name, *call in refused if sweep > 1 or can_be_traced(*call)]
    accepted = [name for name, *call in traced if is_accepted(*call)]
    assert traced and not accepted, "\n".join(accepted)


def bad_calls():
    x, p = torch.randn(3, 4), torch.rand(3, 4)
    half, small, mask = x.half(), p.mul(100).byte(), x > 0
    rows, labels = torch.tensor([0, 2]), torch.tensor([1, 0, 3])
    return {
        "a target over 1": (F.binary_cross_entropy, p, p + 1),
        "a target that is NaN": (F.binary_cross_entropy, p, p * math.nan),
        "a probability under 0": (F.binary_cross_entropy, -p, p),
        "a target of another type": (F.binary_cross_entropy, p, p.double()),
        "a label past the classes": (F.cross_entropy, x, labels + 1),
        "a bad index that is sliced away": (lambda a, i: a[i][0] + 1, x, labels),
        "a bad row that is not picked": (lambda a, i: F.embedding(i, a)[i[:2]], x, labels),
        "a zero divisor that is sliced away": (lambda i: (7 // i)[::2] + 1, labels),
        "labels of i32": (F.nll_loss, x, labels.int()),
        "class weights of another type": (F.nll_loss, x, labels, p[0].double()),
        "a negative beta": (lambda a, b: F.smooth_l1_loss(a, b, beta=-0.5), x, p),
        "a first offset past 0": (F.embedding_bag, rows, x, torch.tensor([1])),
        "a mask's value overflows": (lambda a, m: a.masked_fill(m, -1e9), half, mask),
        "a mask's tensor overflows": (torch.masked_fill, half, mask, torch.tensor(-1e9)),
        "a fill overflows": (lambda a: torch.full_like(a, 300), small),
        "a fill in place overflows": (lambda a: a.clone().fill_(1e5), half),
        "a pad overflows": (lambda a: F.pad(a, (1, 1), value=1e5), half),
        "a scatter overflows": (lambda a, i: a.scatter(1, i[:, None], 1e5), half, labels),
        "an index_fill overflows": (lambda a, i: a.index_fill(0, i, -1.0), small, rows),
        "a choice overflows": (lambda a, m: torch.where(m, a, 300), small, mask),
        "a bound overflows": (lambda a: a.clamp(-1e9, 1e9), half),
        "a bound is past an integer type": (lambda a: a.clamp(min=300), small),
        "an alpha overflows": (lambda a: a.add(a, alpha=1e5), half),
        "an exponent overflows": (lambda a: a**1e5, half),
        "a slope overflows": (lambda a: F.leaky_relu(a, 1e39), x),
        "a threshold's value overflows": (lambda a: F.threshold(a, 0, 1e5), half),
        "a norm's weight of another type": (lambda a, w: F.layer_norm(a, [4], w), x, half[0]),
        "a source of another type": (lambda a, i, b: a.index_add(0, i, b), x, labels % 3, half),
        "a source that would broadcast": (lambda a, i: a.index_add(0, i, a[:1]), x, rows),
        "a slope of another type": (F.prelu, x, half[0]),
        "argmax of bool": (torch.argmax, mask),
        "a difference of bool": (torch.sub, x, mask),
        "glu of integers": (F.glu, small),
    }


@pytest.mark.parametrize("name", bad_calls())
def test_bad_values_and_types(name):
    function, *args = bad_calls()[name]
    with pytest.raises(REFUSALS):
        function(*args)
    with pytest.raises(REFUSALS):
        torch.compile(function, backend="compiled")(*args)
