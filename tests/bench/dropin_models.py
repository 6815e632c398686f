"""What the drop-in is timed on. `torch` is imported late, as only the timed processes need it."""

from collections.abc import Callable
from typing import NamedTuple


class Case(NamedTuple):
    title: str
    make: Callable  # from the module `transformers`, a model
    sees_images: bool = False
    trains: bool = False
    is_dynamic: bool | None = None
    options: dict | None = None  # Inductor's


SMALL = {"hidden_size": 256, "num_attention_heads": 4, "num_hidden_layers": 4, "use_cache": False}


def gpt2(hf):
    return hf.GPT2Model(hf.GPT2Config(**SMALL))


def llama(hf):
    return hf.LlamaModel(hf.LlamaConfig(**SMALL, intermediate_size=688, vocab_size=1000))


def resnet(hf):
    sizes = [64, 128, 256, 512]
    return hf.ResNetModel(hf.ResNetConfig(depths=[2] * 4, hidden_sizes=sizes, layer_type="basic"))


def distilbert(hf):
    return hf.DistilBertModel(hf.DistilBertConfig(dim=192, hidden_dim=768, n_layers=3))


def deep_bert(hf):
    shape = {**SMALL, "hidden_size": 128, "num_hidden_layers": 24, "intermediate_size": 512}
    return hf.BertModel(hf.BertConfig(**shape))


def t5(hf):
    return hf.T5EncoderModel(hf.T5Config(d_model=160, d_ff=640, num_layers=3, num_heads=5))


def convnext(hf):
    return hf.ConvNextModel(hf.ConvNextConfig(hidden_sizes=[40, 80, 160, 320], depths=[2, 2, 6, 2]))


def opt(hf):
    shape = {**SMALL, "num_hidden_layers": 2, "ffn_dim": 512, "word_embed_proj_dim": 256}
    return hf.OPTModel(hf.OPTConfig(**shape))


CASES = {
    "gpt2": Case("GPT-2", gpt2),
    "llama": Case("Llama training", llama, trains=True),
    "resnet": Case("ResNet-18", resnet, sees_images=True),
    "distilbert": Case("DistilBERT", distilbert),
    "deep": Case("BERT of 24 layers", deep_bert),
    "t5": Case("T5 with dynamic shapes", t5, is_dynamic=True),
    "convnext": Case("ConvNeXt training", convnext, sees_images=True, trains=True),
    "wrapper": Case("OPT with cpp_wrapper", opt, options={"cpp_wrapper": True}),
    "autotune": Case(
        "OPT with max-autotune", opt, options={"max_autotune": True, "freezing": True}
    ),
}


def prepare(name, size=64):
    """A function that compiles the case, calls it once and returns its results."""
    import torch
    import transformers
    from torch._inductor import config

    torch.manual_seed(0)
    case = CASES[name]
    model = case.make(transformers).train(case.trains)
    example = torch.randn(2, 3, size, size) if case.sees_images else torch.randint(1000, (2, size))

    def first_call():
        with torch.set_grad_enabled(case.trains), config.patch(case.options or {}):
            output = torch.compile(model, dynamic=case.is_dynamic)(example).last_hidden_state
        if not case.trains:
            return [output]
        output.square().mean().backward()
        # An embedding's gradient is summed in no fixed order.
        weights = [each for name, each in model.named_parameters() if "embed" not in name]
        return [output, *(each.grad for each in weights if each.grad is not None)]

    return first_call
