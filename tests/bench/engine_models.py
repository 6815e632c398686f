"""The pretrained models that are timed against the inference engines. Each has one input and one
output."""

from collections.abc import Callable
from typing import NamedTuple

import timm
import torch
import transformers as hf
import transformers.modeling_utils  # noqa: F401  once, for all the processes that are forked

hf.logging.set_verbosity_error()
hf.logging.disable_progress_bar()


class FirstOutput(torch.nn.Module):
    def __init__(self, model, **settings):
        super().__init__()
        self.model, self.settings = model, settings

    def forward(self, x):
        return self.model(x, **self.settings)[0]


def classifier(name):
    return timm.create_model(name, pretrained=True)


def encoder(name):
    return FirstOutput(hf.AutoModel.from_pretrained(name, dtype=torch.float32))


def speech_encoder(name):
    return FirstOutput(encoder(name).model.encoder)


def prefill(name):
    """The logits of the token that follows a prompt."""
    model = hf.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    return FirstOutput(model, use_cache=False, logits_to_keep=1)


def tokens(*shape):
    return lambda: torch.randint(1000, 20000, shape)


def values(*shape):
    return lambda: torch.randn(shape)


class Model(NamedTuple):
    title: str
    load: Callable[[str], torch.nn.Module]
    repository: str
    example: Callable[[], torch.Tensor]

    def build(self):
        model = self.load(self.repository).eval()
        torch.manual_seed(0)
        return model, self.example()


IMAGE = values(1, 3, 224, 224)

TUNED = {
    "resnet50": Model("ResNet-50", classifier, "resnet50.a1_in1k", IMAGE),
    "minilm": Model(
        "MiniLM, 24 tokens", encoder, "sentence-transformers/all-MiniLM-L6-v2", tokens(1, 24)
    ),
    "distilbert": Model(
        "DistilBERT, 4 x 128", encoder, "distilbert/distilbert-base-uncased", tokens(4, 128)
    ),
    "whisper": Model(
        "Whisper tiny's encoder", speech_encoder, "openai/whisper-tiny", values(1, 80, 3000)
    ),
    "mobilenet": Model("MobileNetV3 large", classifier, "mobilenetv3_large_100.ra_in1k", IMAGE),
    "dinov2": Model("DINOv2 small", encoder, "facebook/dinov2-small", IMAGE),
    "smollm2": Model("SmolLM2, 128 tokens", prefill, "HuggingFaceTB/SmolLM2-135M", tokens(1, 128)),
}

# These show whether tuning carries over to other models. Do not profile them or tune to them.
UNSEEN = {
    "convnext": Model("ConvNeXt tiny (unseen)", classifier, "convnext_tiny.in12k_ft_in1k", IMAGE),
    "wav2vec2": Model(
        "wav2vec 2.0, 3 s (unseen)", encoder, "facebook/wav2vec2-base-960h", values(1, 48000)
    ),
    "distilgpt2": Model(
        "DistilGPT2, 200 tokens (unseen)", prefill, "distilbert/distilgpt2", tokens(1, 200)
    ),
}

MODELS = TUNED | UNSEEN
