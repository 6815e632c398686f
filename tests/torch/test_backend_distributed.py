"""Two ranks of a mixture of experts, over gloo on the loopback interface."""

import datetime
import os

import compiled
import fresh_process
import torch
import torch.distributed as dist
from beside_eager import check
from torch.distributed import _functional_collectives as collectives
from torch.fx.traceback import annotate


def exchange(x, phase):
    with annotate({"cuda_stream": 1, "ep": phase}):
        return collectives.all_to_all_single_autograd(x, None, None, dist.group.WORLD) * 1


def experts(x, up, down):
    tokens = exchange(x.sin(), "dispatch")
    with annotate({"cuda_stream": 0, "ep": "compute"}):
        tokens = torch.nn.functional.silu(tokens @ up) @ down
    return exchange(tokens, "combine") + x


def run_rank(rank, store):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    timeout = datetime.timedelta(minutes=3)
    dist.init_process_group("gloo", f"file://{store}", timeout, world_size=2, rank=rank)
    torch.manual_seed(rank)
    inputs = [torch.randn(shape, requires_grad=True) for shape in ((6, 8), (8, 16), (16, 8))]
    with compiled.record() as steps:
        check(experts, *inputs, rtol=1e-4, atol=1e-4)
    dist.destroy_process_group()
    exchanges = [step for step in steps if ".all_to_all_single." in step["name"]]
    return [(step["graph"], step["nodes"][-1]["annotations"]["ep"]) for step in exchanges]


def test_annotated_all_to_all(tmp_path):
    ranks = [fresh_process.start(run_rank, rank, tmp_path / "store") for rank in range(2)]
    forward = [("forward", "dispatch"), ("forward", "combine")]
    backward = [("backward", "combine"), ("backward", "dispatch")]
    assert [rank.result(300) for rank in ranks] == [forward + backward] * 2
