"""The models that the backend is timed on. Each gives a module and its input."""

import timm
import torch
import transformers as hf

TEXT = {"num_hidden_layers": 4, "hidden_size": 256, "num_attention_heads": 4, "vocab_size": 1000}


def tokens():
    return torch.randint(1000, (4, 128))


def gpt2():
    config = hf.GPT2Config(**TEXT, use_cache=False, bos_token_id=0, eos_token_id=0)
    return hf.GPT2Model(config), tokens()


def llama():
    return hf.LlamaModel(hf.LlamaConfig(**TEXT, intermediate_size=688, use_cache=False)), tokens()


def bert():
    config = hf.BertConfig(**TEXT, intermediate_size=1024)
    return hf.BertModel(config, add_pooling_layer=False), tokens()


def vit():
    return timm.create_model("vit_tiny_patch16_224", depth=4), torch.randn(4, 3, 224, 224)


def resnet18():
    return timm.create_model("resnet18"), torch.randn(4, 3, 128, 128)


def mobilenet():
    return timm.create_model("mobilenetv3_small_100"), torch.randn(4, 3, 128, 128)
