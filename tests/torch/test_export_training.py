"""Training through `compiled.export`, against eager PyTorch."""

import copy
import datetime
import gc
import os
import weakref

import architectures
import compiled
import pytest
import torch
import torch.distributed as dist
import transformers as hf
from beside_eager import backpropagate, check
from torch import nn
from torch.fx.traceback import annotate
from torch.nn import functional
from torch.nn.utils import prune
from torch.utils._pytree import tree_leaves
from torch.utils.checkpoint import checkpoint

STEPS = 10


def resnet():
    """Its last batch norm sees enough elements for rounding not to steer the loss curve."""
    shape = {"embedding_size": 8, "hidden_sizes": [16, 32], "depths": [1, 1], "num_labels": 5}
    config = hf.ResNetConfig(**shape, problem_type="single_label_classification")
    model = hf.ResNetForImageClassification(config)
    return model, {"pixel_values": torch.randn(4, 3, 32, 32), "labels": torch.arange(4)}


def train(model, inputs, *, export=False, autocast=False):
    """The first step's gradients, each step's loss, and the weights and buffers at the end."""
    model = copy.deepcopy(model)
    with torch.autocast("cpu", enabled=autocast):
        run = compiled.export(model, (), inputs) if export else model
    optimizer = torch.optim.SGD(model.parameters(), lr=0.02, momentum=0.5)
    torch.manual_seed(1)
    losses, gradients = [], {}
    for _ in range(STEPS):
        optimizer.zero_grad()
        with torch.autocast("cpu", enabled=autocast):
            loss = run(**inputs).loss
        loss.backward()
        gradients = gradients or {name: p.grad.clone() for name, p in model.named_parameters()}
        optimizer.step()
        losses.append(loss.detach())
    return gradients, torch.stack(losses), model.state_dict()


def distance(actual, expected):
    assert actual.keys() == expected.keys()
    ours, eager = (torch.cat([t.flatten() for t in each.values()]) for each in (actual, expected))
    return (ours - eager).norm() / eager.norm()


MODELS = pytest.mark.parametrize("make", [architectures.llama, architectures.bert, resnet])


@MODELS
def test_gradients_and_loss_curve(make):
    model, inputs = make()
    gradients, losses, state = train(model, inputs, export=True)
    assert losses[-1] < losses[0]
    torch.testing.assert_close((gradients, losses, state), train(model, inputs))


@MODELS
def test_autocast(make):
    model, inputs = make()
    gradients, losses, _ = train(model, inputs, export=True, autocast=True)
    eager, exact = train(model, inputs, autocast=True), train(model, inputs)
    assert 0 < distance(gradients, exact[0]) <= 2 * distance(eager[0], exact[0])
    torch.testing.assert_close(losses, eager[1], rtol=1.6e-2, atol=0)  # the default for bfloat16


def leaves(*shapes):
    return [torch.randn(shape, requires_grad=True) for shape in shapes]


def exported(function, *inputs):
    return compiled.export(function, inputs)


def heads(x, w, v):
    hidden = torch.tanh(x @ w)
    return hidden.square().mean(), hidden @ v, hidden.argmax(1), hidden.sum(0).detach()


@pytest.fixture(scope="module")
def program():
    return exported(heads, *leaves((4, 6), (6, 6), (6, 3)))


@pytest.fixture
def inputs():
    return leaves((4, 6), (6, 6), (6, 3))


@pytest.mark.parametrize(
    "objective",
    [
        lambda outputs: outputs[0],
        lambda outputs: outputs[1].sum(),
        lambda outputs: outputs[0] + (outputs[1].t() * torch.arange(4.0)).sum(),
        lambda outputs: outputs[1].mul_(2).sum(),
    ],
    ids=["loss", "expanded", "transposed", "changed"],
)
def test_only_given_tangents_count(program, inputs, objective):
    ours, eager = (
        torch.autograd.grad(objective(run(*inputs)), inputs, allow_unused=True)
        for run in (program, heads)
    )
    torch.testing.assert_close(ours, eager)


def test_which_outputs_are_differentiable(program, inputs):
    assert [each.requires_grad for each in program(*inputs)] == [True, True, False, False]
    x, w, v = inputs
    outputs = program(x.detach(), w.detach(), v)
    assert [each.requires_grad for each in outputs] == [False, True, False, False]


def test_forwards_and_backwards_interleave(program, inputs):
    def gradients(run):
        x, w, v = (each.detach().requires_grad_() for each in inputs)
        first, second = run(x, w, v)[0], run(x * 2, w, v)[0]
        first.backward(retain_graph=True)
        (first + second).backward()
        with pytest.raises(RuntimeError, match="a second time"):
            second.backward()
        return x.grad, w.grad, v.grad

    torch.testing.assert_close(gradients(program), gradients(heads))


def test_a_weight_changes_before_backward(program, inputs):
    loss = program(*inputs)[0]
    with torch.no_grad():
        inputs[1].add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_saved_tensors_pass_through_hooks_and_are_freed(program, inputs):
    packed = []

    def pack(tensor):
        wide = tensor.double()
        packed.append(weakref.ref(wide))
        return wide

    with torch.autograd.graph.saved_tensors_hooks(pack, lambda wide: wide.float()):
        loss = program(*inputs)[0]
    assert packed
    assert all(each() is not None for each in packed)
    gradients = torch.autograd.grad(loss, inputs[:2])
    gc.collect()
    assert all(each() is None for each in packed)
    torch.testing.assert_close(gradients, torch.autograd.grad(heads(*inputs)[0], inputs[:2]))


def test_create_graph_is_refused(program, inputs):
    with pytest.raises(compiled.Error, match="create_graph"):
        torch.autograd.grad(program(*inputs)[0], inputs[0], create_graph=True)


def test_gradients_are_tensors_of_their_own():
    def function(a, b, w):
        return functional.linear(a + b, w)

    a, b = leaves((5, 8), (5, 8))
    w = torch.randn(8, 9).t().requires_grad_()
    gradients = torch.autograd.grad(exported(function, a, b, w)(a, b, w).sum(), (a, b, w))
    assert [each.stride() for each in gradients] == [a.stride(), b.stride(), w.stride()]
    assert len({each.data_ptr() for each in gradients}) == 3


def test_outputs_that_share_memory():
    def function(x, w):
        y = (x * w).exp()
        return y, y, y[1], x, x.t(), y.detach(), (x + w).sigmoid()

    x, w = leaves((3, 4), (4,))
    run = exported(function, x, w)
    check(function, x, w, run=run)
    outputs = run(x, w)
    assert outputs[0] is outputs[1]
    assert outputs[3] is x
    with pytest.raises(RuntimeError, match="is a view and is being modified"):
        outputs[2].mul_(2)
    outputs[6].mul_(2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        outputs[6].sum().backward()


def test_gradients_pass_through_changed_inputs():
    def function(h, cache, w):
        h.mul_(w).sin_()
        cache[1] = h[0] * w
        return cache[:2], (h * h).sum()

    def observe(run):
        torch.manual_seed(0)
        (x, w), cache = leaves((3, 4), (4,)), torch.ones(3, 4)
        h = x * 2
        stale = h.cos()
        rows, total = (run or exported(function, h, cache, w))(h, cache, w)
        (rows.exp().sum() + total + h.sum() + cache.square().sum()).backward()
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            stale.sum().backward()
        return h, cache, rows.data_ptr() == cache.data_ptr(), x.grad, w.grad

    torch.testing.assert_close(observe(None), observe(function))


def test_an_op_without_a_gradient_fails_only_in_backward():
    def function(x):
        return torch.fft.rfft(x).abs(), x.sin() + torch.randn_like(x)

    (x,) = leaves((8,))
    spectrum, wave = exported(function, x)(x)
    torch.testing.assert_close(spectrum, function(x)[0])
    torch.testing.assert_close(torch.autograd.grad(wave.sum(), x, retain_graph=True)[0], x.cos())
    line = function.__code__.co_firstlineno + 1
    with pytest.raises(compiled.Error, match=rf"^\S*_training.py:{line}: node .*aten.abs"):
        spectrum.sum().backward()


def stopped(x, w):
    with torch.no_grad():
        w.clamp_(-1, 1)
    y = x * w
    with torch.no_grad():
        scale = y.abs().max()
        y.clamp_(-0.5, 0.5)
    return y / scale, y.data * x


def straight_through(x, w):
    y = x * w
    return y + (y.round() - y).detach()


def dropped(x, w):
    y = x * w
    return functional.dropout(y), functional.dropout(y.t(), 0.3), functional.dropout1d(y, 0.3)


def checkpointed(x, w):
    return checkpoint(lambda y: functional.dropout((y * w).sin()), x, use_reentrant=False).cos()


@pytest.mark.parametrize("function", [stopped, straight_through, dropped, checkpointed])
def test_gradients_go_where_eagers_do(function):
    x, w = leaves((5, 7), (7,))
    check(function, x, w, run=exported(function, x, w))


def test_a_change_reaches_the_history_of_an_alias():
    def function(whole, row, w):
        whole.mul_(w)
        return row.sin()

    def gradients(run):
        torch.manual_seed(0)
        x, w = leaves((3, 4), (4,))
        h = x * 2
        row = h[1]
        result = (run or exported(function, h, row, w))(h, row, w)
        return torch.autograd.grad(result.sum() + (h * row).sum(), (x, w))

    torch.testing.assert_close(gradients(None), gradients(function))


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x

    @staticmethod
    def backward(ctx, tangent):
        return -tangent


@pytest.mark.parametrize(
    "step",
    [Reversed.apply, lambda x: checkpoint(torch.sin, x, use_reentrant=True)],
    ids=["function", "checkpoint"],
)
def test_a_backward_in_python_fails_rather_than_go_unrun(step):
    def function(h, w):
        h.mul_(w)
        return step(h * w) + w

    x, w = leaves((4,), (4,))
    h, expected = x * 2, x * 2
    result = exported(function, h, w)(h, w)
    torch.testing.assert_close((result, h), (function(expected, w), expected))
    for each in result, h:
        with pytest.raises(compiled.ExportError, match=r"no gradient: .*autograd\.Function"):
            each.sum().backward()


def test_a_hook_on_a_grad_fn_fails_rather_than_go_unrun():
    def function(x):
        y = x.sin()
        y.grad_fn.register_hook(lambda given, _: (-given[0],))
        return y

    (x,) = leaves((4,))
    result = exported(function, x)(x)
    torch.testing.assert_close(result, function(x))
    with pytest.raises(compiled.ExportError, match="no gradient: it takes a grad_fn"):
        result.sum().backward()


def test_state_with_a_history_is_left_alone():
    x, w = leaves((4,), (4,))
    state = w * 2
    history = state.grad_fn
    with pytest.raises(compiled.ExportError, match="grad_fn could not be restored"):
        exported(lambda x: state.mul_(x).sum(), x)
    assert state.grad_fn is history


LAYERS = {
    "lstm": lambda: nn.LSTM(8, 4, 2, batch_first=True, dropout=0.3, bidirectional=True),
    "encoder": lambda: nn.TransformerEncoderLayer(8, 2, 16, batch_first=True),
    "rrelu": lambda: nn.Sequential(nn.Linear(8, 8), nn.RReLU(inplace=True), nn.RReLU().eval()),
    "batch_norm": lambda: nn.BatchNorm1d(4),
    "fixed_batch_norm": lambda: nn.BatchNorm1d(4).eval(),
}


@pytest.mark.parametrize("name", LAYERS)
def test_layers_exported_without_gradients_still_train(name):
    model, x = LAYERS[name](), torch.randn(3, 4, 8)
    twin = copy.deepcopy(model)
    with torch.no_grad():
        program = exported(model, x)

    def observe(run, model):
        torch.manual_seed(1)
        outputs = tree_leaves([model(x), run(x * 2), run(x + 1)])
        backpropagate(outputs)
        return outputs, [each.grad for each in model.parameters()], model.state_dict()

    torch.testing.assert_close(observe(program, model), observe(twin, twin), rtol=1e-4, atol=1e-5)


def test_an_lstm_trains_under_autocast():
    model, x = LAYERS["lstm"](), torch.randn(3, 4, 8)

    def observe(run, *, autocast=True):
        torch.manual_seed(1)
        with torch.autocast("cpu", enabled=autocast):
            outputs = tree_leaves(run(x))
        gradients = torch.autograd.grad(sum(y.sum() for y in outputs), model.parameters())
        return [each.dtype for each in outputs], dict(enumerate((*outputs, *gradients)))

    try:
        types, eager = observe(model)
    except RuntimeError:
        pytest.skip("oneDNN has no bfloat16 LSTM for this CPU")
    with torch.autocast("cpu"):
        program = exported(model, x)
    (our_types, ours), (_, exact) = observe(program), observe(model, autocast=False)
    assert our_types == types
    assert distance(ours, exact) <= 2 * distance(eager, exact)


DERIVED = {
    "weight_norm": lambda: nn.utils.weight_norm(nn.Linear(8, 8)),
    "spectral_norm": lambda: nn.utils.spectral_norm(nn.Linear(8, 8)),
    "prune": lambda: prune.l1_unstructured(nn.Linear(8, 8), "weight", 0.5),
}


@pytest.mark.filterwarnings("ignore:.*weight_norm. is deprecated")
@pytest.mark.parametrize("name", DERIVED)
def test_weights_that_a_hook_derives(name):
    def observe(*, export):
        torch.manual_seed(0)
        model, x = DERIVED[name](), torch.randn(3, 8)
        run = compiled.export(model, (x,)) if export else model
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for _ in range(3):
            run(x).square().mean().backward()
            optimizer.step()
        return run(x), model.state_dict()

    torch.testing.assert_close(observe(export=True), observe(export=False))


def test_a_derived_weight_from_the_call_before_is_refused():
    layer = DERIVED["prune"]()
    with pytest.raises(compiled.ExportError, match="changes layer.weight"):
        compiled.export(lambda x: layer(x @ layer.weight), (torch.ones(8),))


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.norm = nn.Embedding(11, 8), nn.LayerNorm(8)
        self.head = nn.Linear(8, 11, bias=False)
        self.head.weight = self.embed.weight

    def forward(self, tokens):
        with annotate({"phase": "body"}):
            hidden = self.norm(self.embed(tokens))
        return self.head(hidden).logsumexp(-1).sum() / tokens.shape[1]


def gradients_of(run, model, tokens):
    model.zero_grad()
    run(tokens).backward()
    return [each.grad for each in model.parameters()]


def test_symbolic_sizes_and_tied_weights():
    model, sizes = Tied(), {"tokens": {0: torch.export.Dim.DYNAMIC, 1: torch.export.Dim.DYNAMIC}}
    source = torch.export.export(model, (torch.randint(11, (3, 5)),), dynamic_shapes=sizes)
    run = compiled.export(source)
    for tokens in (torch.randint(11, shape) for shape in ((3, 5), (2, 9))):
        ours = gradients_of(run, model, tokens)
        torch.testing.assert_close(ours, gradients_of(model, model, tokens))


@pytest.mark.parametrize("mode", ["nearest", "bilinear"])
def test_a_symbolic_size_that_is_scaled_by_a_fraction(mode):
    model = nn.Sequential(nn.Conv2d(2, 2, 1), nn.Upsample(scale_factor=1.7, mode=mode))
    sizes = [dict.fromkeys((2, 3), torch.export.Dim.DYNAMIC)]
    program = compiled.export(
        torch.export.export(model, (torch.ones(1, 2, 5, 6),), dynamic_shapes=sizes)
    )
    (x,) = leaves((1, 2, 7, 4))
    check(model, x, run=program)


def test_an_exported_program_has_dropout_and_batch_norm():
    model = nn.Sequential(nn.Linear(6, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 2))
    twin, sizes = copy.deepcopy(model), [{0: torch.export.Dim.DYNAMIC}]
    source = torch.export.export(model, (torch.randn(4, 6),), dynamic_shapes=sizes)
    check(twin, torch.randn(7, 6, requires_grad=True), run=compiled.export(source))
    torch.testing.assert_close(model.state_dict(), twin.state_dict())
    torch.testing.assert_close(model[0].weight.grad, twin[0].weight.grad)


def test_a_gradient_reads_results_that_an_exported_program_does_not():
    class Model(nn.Module):
        def forward(self, x):
            return torch.native_dropout(x, 0.5, True)[0], x.kthvalue(2).values

    (x,) = leaves((4, 6))
    check(Model(), x, run=compiled.export(torch.export.export(Model(), (x,))))


def test_parameters_are_frozen_and_thawed_between_steps():
    model, tokens = Tied(), torch.randint(11, (3, 5))
    twin = copy.deepcopy(model)
    model.embed.requires_grad_(False)
    program = exported(model, tokens)

    def steps(run, model):
        optimizer, gradients = torch.optim.AdamW(model.parameters()), []
        for thawed in False, True, False:
            model.embed.requires_grad_(thawed)
            gradients.append(gradients_of(run, model, tokens))
            optimizer.step()
        return gradients, model.state_dict()

    torch.testing.assert_close(steps(program, model), steps(twin, twin))


def test_backward_nodes_keep_their_origins():
    model, tokens = Tied(), torch.randint(11, (3, 5))
    run = exported(model, tokens)
    with compiled.record() as steps:
        run(tokens).backward()
    nodes = [node for step in steps if step["graph"] == "backward" for node in step["nodes"]]
    norm = next(each for each in nodes if "layer_norm_backward" in each["target"])
    assert norm["annotations"]["phase"] == "body"
    assert norm["annotations"]["module_fqn"] == "norm"
    assert "self.norm(self.embed(tokens))" in norm["stack_trace"]


def test_distributed_data_parallel(tmp_path, monkeypatch):
    monkeypatch.setitem(os.environ, "GLOO_SOCKET_IFNAME", "lo")
    timeout = datetime.timedelta(minutes=1)
    dist.init_process_group("gloo", f"file://{tmp_path}/store", timeout, world_size=1, rank=0)
    try:
        model, tokens = Tied(), torch.randint(11, (3, 5))
        holder = nn.ModuleList([model])
        holder.forward = exported(model, tokens)
        run = nn.parallel.DistributedDataParallel(holder)
        for _ in range(3):
            ours = copy.deepcopy(gradients_of(run, model, tokens))
    finally:
        dist.destroy_process_group()
    del run
    torch.testing.assert_close(ours, gradients_of(model, model, tokens))
