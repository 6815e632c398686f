"""addmm and its user, with the bias added by the user's kernel and with the bias added by BLAS."""

import statistics
import subprocess

import numpy as np
from harness import BUILD, Report, ctl, private_daemon
from safetensors.numpy import save_file

# With `--only user`, the addmm is left whole to the host.
GRAPH = """class GraphModule(torch.nn.Module):
    def forward(self, b: "f32[{n}]", x: "f32[{m}, {k}]", w: "f32[{k}, {n}]"):
        product: "f32[{m}, {n}]" = torch.ops.aten.addmm.default(b, x, w)

        # Annotation: {{'user': 1}} No stacktrace found for following nodes
        y = torch.ops.aten.{user}
        return (y,)
"""
USERS = {"gelu": "gelu.default(product)", "softmax": "_softmax.default(product, 1, False)"}
SHAPES = [(8, 256, 256), (512, 64, 1024), (512, 768, 3072)]


def main() -> None:
    report, rng = Report("whole"), np.random.default_rng(0)
    with private_daemon() as directory:
        text, tensors = directory / "graph.txt", directory / "inputs"
        artifacts = [directory / "split", directory / "whole"]
        for m, k, n in SHAPES:
            shapes = {"b": (n,), "x": (m, k), "w": (k, n)}
            save_file({x: rng.random(shapes[x], np.float32) / 4 for x in shapes}, tensors)
            for name, user in USERS.items():
                text.write_text(GRAPH.format(m=m, k=k, n=n, user=user))
                ctl("submit", text, "-o", artifacts[0])
                ctl("submit", text, "-o", artifacts[1], "--only", "user")
                client = BUILD / "tests/bench/run_client"
                rounds = [
                    [float(subprocess.check_output([client, each, tensors])) for each in artifacts]
                    for _ in range(3)
                ]
                medians = map(statistics.median, zip(*rounds, strict=True))
                report.times(f"{m} x {k} x {n}, then {name}", *medians)


if __name__ == "__main__":
    main()
