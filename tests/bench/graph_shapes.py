"""Printed graphs of about a given number of nodes, each large in its own way."""

MATRIX = "f32[64, 256]"


class Text:
    def __init__(self):
        self.inputs, self.lines = [], []

    def input(self, type_name=MATRIX):
        self.inputs.append(f'x{len(self.inputs)}: "{type_name}"')
        return f"x{len(self.inputs) - 1}"

    def call(self, target, *arguments):
        name, listed = f"n{len(self.lines)}", ", ".join(map(str, arguments))
        self.lines.append(f"{name} = torch.ops.aten.{target}({listed})")
        return name

    def finish(self, *outputs):
        head = f"def forward(self, {', '.join(self.inputs)}):"
        return "\n    ".join([head, *self.lines, f"return ({', '.join(outputs)},)\n"])


def varied_layers(nodes):
    """Pre-norm residual blocks. Every twentieth needs a kernel of its own."""
    text = Text()
    x, weight = text.input(), text.input("f32[256, 256]")
    for layer in range(nodes // 10):
        mean = text.call("mean.dim", text.call("mul.Tensor", x, x), [-1], True)
        rstd = text.call("rsqrt.default", text.call("add.Tensor", mean, 1e-6))
        y = text.call("mm.default", text.call("mul.Tensor", x, rstd), weight)
        y = text.call("_softmax.default", text.call("silu.default", y), -1, False)
        x = text.call("add.Tensor", x, text.call("mul.Tensor", y, 1 / (3 + layer // 20)))
    return text.finish(x)


def annotated_chain(nodes):
    text = Text()
    x = text.input()
    for i in range(nodes):
        labels = {"pp_stage": i // 50} | {f"key {k}": f"value {i // 4}" for k in range(12)}
        text.lines.append(f"# Annotation: {labels} File: model.py:{i % 100} in f, code: y = f(x)")
        x = text.call("abs.default" if i % 2 else "sin.default", x)
    return text.finish(x)


def many_symbols(nodes):
    text = Text()
    rows = [
        text.call("view.default", text.input(f"f32[s{i}, 64]"), [-1, 8]) for i in range(nodes // 3)
    ]
    return text.finish(*[text.call("sum.dim_IntList", each, [1]) for each in rows])


def optimizer_step(nodes):
    text = Text()
    weights, gradients, momenta = (
        f"[{', '.join(text.input(f'f32[{16 + i % 7}, 64]') for i in range(nodes // 8))}]"
        for _ in range(3)
    )
    text.call("_foreach_mul_.Scalar", momenta, 0.9)
    text.call("_foreach_add_.List", momenta, gradients)
    text.call("_foreach_sub_.List", weights, momenta)
    return text.finish("x0")


def write_through_views(nodes):
    text = Text()
    x = text.input()
    for _ in range(nodes // 9):
        x = text.call(
            "squeeze.dim", text.call("unsqueeze.default", text.call("t.default", x), 0), 0
        )
    return text.finish(text.call("add_.Tensor", x, 1))


def write_each_row(nodes):
    text = Text()
    x = text.input(f"f32[{nodes // 3}, 8]")
    for row in range(nodes // 3):
        text.call("add_.Tensor", text.call("select.int", x, 0, row), 1)
    return text.finish(x)


SHAPES = [
    varied_layers,
    annotated_chain,
    many_symbols,
    optimizer_step,
    write_through_views,
    write_each_row,
]
