"""What the recorder must know of an op. Schemas and tags say nearly all of it."""

import functools
from typing import Any

import torch

from compiled import _torch

_KEYS = torch._C.DispatchKey

# These give Python a number or a boolean that follows from their operands' types and sizes.
_DESCRIBING = ("is_same_size", "_fused_sdp_choice", "_has_compatible_shallow_copy_type")


class Op:
    def __init__(self, op: Any) -> None:
        schema, tags, name = op._schema, op.tags, op.overloadpacket.__name__
        has_kernel = functools.partial(torch._C._dispatch_has_kernel_for_dispatch_key, op.name())
        self.target = str(op)
        self.parameters = [each.name for each in schema.arguments]
        self.written = [each.name for each in schema.arguments if each.is_write]
        self.has_out = any(each.is_out for each in schema.arguments)
        self.is_foreign = op.namespace != "aten"
        self.is_custom = _torch.is_custom_op(op)
        self.is_ignored = op.namespace == "profiler"
        self.is_literal = name in ("lift_fresh", "lift_fresh_copy")
        self.is_composite = torch._C._dispatch_has_kernel(op.name()) and (
            has_kernel(_KEYS.CompositeImplicitAutograd) and not has_kernel(_KEYS.CPU)
        )
        self.tracks_aliases = self.is_composite and has_kernel(_KEYS.ADInplaceOrView)
        self.is_seeded = torch.Tag.nondeterministic_seeded in tags or self.is_foreign
        self.may_size_by_data = torch.Tag.dynamic_output_shape in tags
        self.changes_layout = torch.Tag.inplace_view in tags
        self.replaces_storage = name in ("set_", "set_data")
        self.only_describes = name in _DESCRIBING
        self.ignores_values = name.endswith("_like") or name.startswith("new_")
        self.takes_offset = name.startswith("as_strided")

        # Batch norms write these, although most of their schemas do not say so.
        self.has_statistics = "running_mean" in self.parameters and "momentum" in self.parameters

        # PyTorch chooses this op only where the mask needs no gradient.
        self.has_fixed_mask = name == "_scaled_dot_product_flash_attention_for_cpu"

        self.is_unusual = self.is_ignored or self.is_literal or self.is_composite
        self.has_hazards = any(
            (
                *(self.written, self.is_foreign, self.may_size_by_data, self.takes_offset),
                *(self.has_statistics, self.has_fixed_mask),
            )
        )

    def by_name(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        return dict(zip(self.parameters, args, strict=False)) | kwargs

    def written_tensors(self, given: dict[str, Any]) -> list[torch.Tensor]:
        names = self.written
        if self.has_statistics and given.get("training", given.get("use_input_stats", True)):
            names = [*names, "running_mean", "running_var"]
        return tensors_in([given.get(name) for name in names])


def tensors_in(value: object) -> list[torch.Tensor]:
    if isinstance(value, list | tuple):
        return [tensor for item in value for tensor in tensors_in(item)]
    return [value] if isinstance(value, torch.Tensor) else []


def size_givers(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[torch.Tensor]:
    """For an op that may size its result by data, the operands whose values it does use so."""
    if op is torch.ops.aten.index.Tensor:
        return [each for each in tensors_in(args[1]) if each.dtype in (torch.bool, torch.uint8)]
    without_data = torch.utils._pytree.tree_map_only(
        torch.Tensor, functools.partial(torch.empty_like, device="meta"), (args, kwargs)
    )
    try:
        op(*without_data[0], **without_data[1])
    except Exception:
        return tensors_in([*args, *kwargs.values()])
    return []
