"""Pretrained models of many families, and the two routes by which each must match eager.

A model is exported whole, with the keyword arguments that its users pass, and is then run on other
inputs.
"""

import contextlib
import copy
import dataclasses
import functools
import tempfile
from collections.abc import Callable
from pathlib import Path

import compiled
import timm
import torch
import transformers as hf
from harness import ctl
from safetensors.torch import load, save_file
from torch.utils._pytree import tree_leaves

hf.logging.set_verbosity_error()
hf.logging.disable_progress_bar()


def padding_mask(batch, length):
    """The first sequence is whole, and each other loses up to half."""
    lengths = torch.randint(length // 2, length, (batch, 1))
    lengths[0] = length
    return (torch.arange(length) < lengths).long()


def tokens(batch, length):
    return torch.randint(1000, 20000, (batch, length))


def text(batch, length):
    return {"input_ids": tokens(batch, length), "attention_mask": padding_mask(batch, length)}


def text_pairs(batch, length):
    return text(batch, length) | {"token_type_ids": 1 - padding_mask(batch, length)}


def prompts(batch, length):
    mask = padding_mask(batch, length).flip(1)
    return {"input_ids": tokens(batch, length), "attention_mask": mask, "use_cache": False}


def translations(batch, length):
    return text(batch, length) | {"decoder_input_ids": tokens(batch, 7), "use_cache": False}


def images(name):
    return lambda batch, side: {name: torch.randn(batch, 3, side, side)}


def padded_images(batch, side):
    rows, columns = padding_mask(batch, side), padding_mask(batch, side + 32)
    mask = rows[:, :, None] * columns[:, None]
    return {"pixel_values": torch.randn(batch, 3, side, side + 32), "pixel_mask": mask}


def transcripts(batch, length):
    features, said = torch.randn(batch, 80, 3000), tokens(batch, length)
    return {"input_features": features, "decoder_input_ids": said, "use_cache": False}


def waveforms(batch, length):
    return {"input_values": torch.randn(batch, length)}


@dataclasses.dataclass
class Model:
    repository: str
    kind: str | None  # a class of transformers, or None for timm
    inputs: Callable[[int, int], dict]
    sizes: tuple[int, int]  # the batch, and the length or side
    other_sizes: tuple[int, int] | None = None  # which its .pt2, with dynamic shapes, is run on

    def load(self):
        if not self.kind:
            return timm.create_model(self.repository, pretrained=True).eval()
        return getattr(hf, self.kind).from_pretrained(self.repository, dtype=torch.float32).eval()


PIXELS = images("pixel_values")

MODELS = {
    "resnet50": Model("resnet50.a1_in1k", None, images("x"), (2, 224), (3, 160)),
    "mobilenet": Model("mobilenetv3_large_100.ra_in1k", None, images("x"), (2, 224)),
    "convnext": Model("convnext_tiny.in12k_ft_in1k", None, images("x"), (1, 224)),
    "vit": Model("google/vit-base-patch16-224", "ViTForImageClassification", PIXELS, (1, 224)),
    "dinov2": Model("facebook/dinov2-small", "Dinov2Model", PIXELS, (2, 224)),
    "detr": Model("facebook/detr-resnet-50", "DetrForObjectDetection", padded_images, (2, 256)),
    "bert": Model("google-bert/bert-base-uncased", "BertForMaskedLM", text_pairs, (2, 24), (3, 37)),
    "minilm": Model("sentence-transformers/all-MiniLM-L6-v2", "BertModel", text, (2, 24), (3, 9)),
    "mpnet": Model("sentence-transformers/all-mpnet-base-v2", "MPNetModel", text, (2, 24)),
    "distilbert": Model("distilbert/distilbert-base-uncased", "DistilBertModel", text, (2, 24)),
    "distilgpt2": Model("distilbert/distilgpt2", "GPT2LMHeadModel", prompts, (2, 24)),
    "smollm2": Model("HuggingFaceTB/SmolLM2-135M", "LlamaForCausalLM", prompts, (2, 24), (3, 37)),
    "t5": Model("google-t5/t5-small", "T5ForConditionalGeneration", translations, (2, 24)),
    "whisper": Model("openai/whisper-tiny", "WhisperForConditionalGeneration", transcripts, (1, 9)),
    "wav2vec2": Model("facebook/wav2vec2-base-960h", "Wav2Vec2ForCTC", waveforms, (1, 32000)),
}


def tensors_of(inputs):
    return {name: each for name, each in inputs.items() if isinstance(each, torch.Tensor)}


@contextlib.contextmanager
def through_export(model, module):
    with torch.no_grad():
        program = compiled.export(module, (), model.inputs(*model.sizes))
    yield lambda inputs: tree_leaves(program(**inputs)), model.sizes


def dynamic_shapes(example, inputs):
    """Each size in which the two differ."""

    def dims(name):
        pairs = enumerate(zip(example[name].shape, inputs[name].shape, strict=True))
        return {d: torch.export.Dim.DYNAMIC for d, (a, b) in pairs if a != b}

    return dict.fromkeys(example) | {name: dims(name) for name in tensors_of(example)}


@contextlib.contextmanager
def through_pt2(model, module):
    """compilectl has no callback, so this also shows that no op is left to the host."""
    sizes = model.other_sizes or model.sizes
    example = model.inputs(*model.sizes)
    shapes = dynamic_shapes(example, model.inputs(*sizes))
    with tempfile.TemporaryDirectory() as directory:
        saved, given, results = (Path(directory, name) for name in ("model.pt2", "in", "out"))
        torch.export.save(torch.export.export(module, (), example, dynamic_shapes=shapes), saved)

        def run(inputs):
            save_file(tensors_of(inputs), given)
            ctl("run", saved, "-i", given, "-o", results)
            outputs = load(results.read_bytes())
            return [outputs[str(i)] for i in range(len(outputs))]

        yield run, sizes


ROUTES = {"export": through_export, "pt2": through_pt2}


@functools.lru_cache(maxsize=1)
def loaded(name):
    module = MODELS[name].load()
    return module, copy.deepcopy(module).double()


@torch.no_grad()
def compare(run, inputs, module, exact_module):
    """For each output, the largest difference from eager as a share of its largest element, and
    its distance from the result in float64 as a multiple of eager's."""
    doubles = {k: v.double() for k, v in tensors_of(inputs).items() if v.is_floating_point()}
    results = run(inputs), *map(tree_leaves, (module(**inputs), exact_module(**inputs | doubles)))
    figures = []
    for ours, eager, exact in zip(*results, strict=True):
        assert (ours.dtype, ours.shape) == (eager.dtype, eager.shape)
        difference = (ours - eager).abs().max() / eager.abs().max()
        figures.append((difference, ours.dist(exact) / eager.dist(exact)))
    return figures


def check(name, route, input_count=5):
    """Returns the largest difference, and the largest of the outputs' median multiples.

    A deep model may magnify one rounding error, ours or eager's, so the multiple for a single
    input varies tenfold either way. A wrong formula raises it for every input."""
    model, modules = MODELS[name], loaded(name)
    torch.manual_seed(0)
    with ROUTES[route](model, modules[0]) as (run, sizes):
        figures = [compare(run, model.inputs(*sizes), *modules) for _ in range(input_count)]
    differences, multiples = torch.tensor(figures).unbind(-1)
    difference, multiple = differences.max(), multiples.median(0).values.max()
    assert difference < 1e-3 and multiple < 3, (differences, multiples)
    return difference.item(), multiple.item()
