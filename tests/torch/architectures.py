"""Small models from transformers and timm, with random weights."""

import timm
import torch
import transformers as hf

TEXT = {"vocab_size": 96, "num_hidden_layers": 1, "num_attention_heads": 4, "hidden_size": 32}
DECODER = {**TEXT, "intermediate_size": 48, "num_key_value_heads": 2, "use_cache": False}


def language(kind, config, **inputs):
    tokens = torch.randint(3, config.vocab_size, (2, 12))
    mask = torch.ones_like(tokens)
    mask[1, 9:] = 0
    return kind(config), {"input_ids": tokens, "attention_mask": mask, "labels": tokens, **inputs}


def vision(name, size=32, **settings):
    model = timm.create_model(name, num_classes=10, **settings)
    return model, {"x": torch.randn(4, 3, size, size)}


def gpt2():
    config = hf.GPT2Config(**TEXT, use_cache=False, bos_token_id=0, eos_token_id=0)
    model, inputs = language(hf.GPT2LMHeadModel, config)
    model.loss_type = "ForCausalLM"  # or it logs a warning, which breaks the graph
    return model, inputs


def llama():
    return language(hf.LlamaForCausalLM, hf.LlamaConfig(**DECODER))


def gemma2():
    config = hf.Gemma2Config(**DECODER, head_dim=8, sliding_window=4, attn_implementation="eager")
    return language(hf.Gemma2ForCausalLM, config)


def mixtral():
    config = hf.MixtralConfig(**DECODER, num_local_experts=4, experts_implementation="batched_mm")
    return language(hf.MixtralForCausalLM, config)


def bert():
    return language(hf.BertForMaskedLM, hf.BertConfig(**TEXT, intermediate_size=48))


def t5():
    config = hf.T5Config(
        **TEXT, num_decoder_layers=1, d_kv=8, d_ff=48, decoder_start_token_id=0, use_cache=False
    )
    return language(hf.T5ForConditionalGeneration, config)


def vit():
    return vision("vit_tiny_patch16_224", img_size=32, patch_size=8, embed_dim=24, depth=1)


def swin():
    shape = {"embed_dim": 16, "depths": (2, 1), "num_heads": (2, 2), "window_size": 4}
    return vision("swin_tiny_patch4_window7_224", img_size=32, **shape)


def resnet():
    return vision("resnet10t", channels=(8, 8, 16, 16), stem_width=8, zero_init_last=False)


def convnext():
    return vision("convnext_atto", depths=(1, 1, 1, 1), dims=(8, 8, 16, 16), ls_init_value=0.5)


def efficientnet():
    return vision("test_efficientnet_gn", channel_multiplier=0.5)


ALL = [gpt2, llama, gemma2, mixtral, bert, t5, vit, swin, resnet, convnext, efficientnet]
