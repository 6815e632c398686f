"""Recurrent layers, whole as `torch.export` writes them, and through the backend."""

import copy
import dataclasses

import cases
import compiled
import pytest
import torch
from cases import Case
from torch import nn


def whole_layers():
    def case(batch, dtype, **settings):
        lstm = nn.LSTM(6, **settings).to(dtype)
        ways = 1 + lstm.bidirectional
        h = torch.randn(lstm.num_layers * ways, batch, lstm.hidden_size).to(dtype)
        x = torch.randn((batch, 4, 6) if lstm.batch_first else (4, batch, 6)).to(dtype)
        flags = (lstm.bias, lstm.num_layers, 0.0, False, lstm.bidirectional, lstm.batch_first)

        def function(x, h, c, *weights):
            return torch.lstm(x, [h, c], weights, *flags)

        return Case(str(lstm), function, [x, h, h.cos(), *(w.detach() for w in lstm.parameters())])

    return [
        case(3, torch.float32, hidden_size=19, num_layers=2, bidirectional=True, batch_first=True),
        case(53, torch.float64, hidden_size=5, bias=False),
    ]


def test_whole_layers_and_their_gradients_need_no_host():
    layers = whole_layers()
    assert cases.check([*layers, dataclasses.replace(layers[1], symbolic=True)]) == []
    assert cases.check(layers, cases.targets()[-1], joint=True) == []


def train(layer, x):
    torch.manual_seed(1)
    output, state = layer(x)
    (output.sin().sum() + state[-1].square().sum()).backward()
    return output, state, [each.grad for each in layer.parameters()]


@pytest.mark.usefixtures("fresh_backend")
@torch._dynamo.config.patch(allow_rnn=True)
@pytest.mark.parametrize(
    ("kind", "length", "settings"),
    [(nn.LSTM, 5, {"bidirectional": True, "batch_first": True}), (nn.GRU, 2, {})],
)
def test_training_with_dropout_between_layers(kind, length, settings):
    eager = kind(4, 7, num_layers=2, dropout=0.5, **settings).double()
    own = torch.compile(copy.deepcopy(eager), backend="compiled", options={"strict": True})
    x = torch.randn(2, length, 4, dtype=torch.float64)
    torch.testing.assert_close(train(own, x), train(eager, x))
    assert not compiled.fallbacks()
