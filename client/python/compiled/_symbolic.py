"""An ExportedProgram as a program. The daemon reads it as it does a .pt2 file's graph."""

import inspect
import json
from typing import Any

import torch

from compiled import _call_spec, _client, _native
from compiled._binding import Binding, autocast_state
from compiled._exported import LiveProgram, Program, Source


def _document_of(exported: Any, label: str) -> bytes:
    from torch._export.serde.serialize import serialize

    # Older versions always write the tensors too.
    parameters = inspect.signature(serialize).parameters
    options = {name: False for name in parameters if name.startswith("serialize_")}
    text = serialize(exported, **options).exported_program
    spec = {"text": text, "syntax": "EXPORTED_PROGRAM", "format": "DOCUMENT"}
    return _native.detail(_client.wait(_native.print_graph(_client.shared(), label, spec)))


def export(exported: Any, freeze: bool) -> Program:
    label = "ExportedProgram"
    fields = json.loads(_document_of(exported, label))
    call_spec = json.loads(fields["call_spec"])
    order = ("placeholder", "get_attr", "call_function", "output")
    fields["nodes"].sort(key=lambda node: order.index(node["op"]))
    text = json.dumps(fields, separators=(",", ":"))

    binding = Binding(_call_spec.Arguments.read(call_spec))
    binding.names = [node["target"] for node in fields["nodes"] if node["op"] == "get_attr"]
    for position, name in enumerate(binding.names):
        holder = exported.state_dict if name in exported.state_dict else exported.constants
        _call_spec.check_tensor(name, holder[name])
        binding.attributes.append(holder[name])
        binding.homes[position] = [(holder, name)]
    binding.settings = [("autocast", autocast_state, "off")]  # it would not reach the graph's ops
    layouts = [(each.dtype, each.shape, each.stride()) for each in binding.attributes]
    count = len(binding.arguments.placeholders) + len(layouts)
    source = Source(label, text, count, lambda: (text, layouts), {"trusts_ops": False})
    program = LiveProgram(source, binding, _call_spec.read_builder(call_spec), freeze)
    with torch.no_grad():
        program.start([])
    return program
