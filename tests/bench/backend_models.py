"""What the backend is timed on. Each case takes a stand-in for `torch.compile`, and gives a
function that does one step and returns a tensor to check."""

import timm
import torch
import transformers as hf


def text(layers=4, width=256, heads=4):
    sizes = {"num_hidden_layers": layers, "hidden_size": width, "num_attention_heads": heads}
    return {**sizes, "vocab_size": 1000, "bos_token_id": 0, "eos_token_id": 0, "use_cache": False}


def tokens(*shape):
    return torch.randint(1000, shape)


def output_of(result):
    return result if isinstance(result, torch.Tensor) else result[0]


def inference(run, example):
    run.eval()
    return torch.no_grad()(lambda: output_of(run(example)))


def training(run, example, autocast=False):
    def step():
        run.zero_grad()
        with torch.autocast("cpu", enabled=autocast):
            output = output_of(run(example))
        output.square().mean().backward()
        return output

    return step


def gpt2(compile):
    return inference(compile(hf.GPT2Model(hf.GPT2Config(**text()))), tokens(4, 128))


def bert(compile):
    model = hf.BertModel(hf.BertConfig(**text(), intermediate_size=1024), add_pooling_layer=False)
    return inference(compile(model), tokens(4, 128))


def vit(compile):
    model = timm.create_model("vit_tiny_patch16_224", depth=4)
    return inference(compile(model), torch.randn(4, 3, 224, 224))


def resnet18(compile):
    return inference(compile(timm.create_model("resnet18")), torch.randn(4, 3, 128, 128))


def mobilenet(compile):
    model = timm.create_model("mobilenetv3_small_100")
    return inference(compile(model), torch.randn(4, 3, 128, 128))


def llama_training(compile):
    model = hf.LlamaModel(hf.LlamaConfig(**text(), intermediate_size=688))
    return training(compile(model), tokens(4, 128))


def resnet18_training(compile):
    return training(compile(timm.create_model("resnet18")), torch.randn(4, 3, 128, 128))


def deep_llama(compile):
    model = hf.LlamaModel(hf.LlamaConfig(**text(40, 328), intermediate_size=883))
    return inference(compile(model), tokens(1, 127))


def decoding(compile):
    """A step of distilgpt2's size, which adds one token to a cache of 99."""
    model = hf.GPT2LMHeadModel(hf.GPT2Config(n_layer=6)).eval().requires_grad_(False)
    cache, token = model(tokens(1, 99)).past_key_values, tokens(1, 1)
    run = compile(model, dynamic=True)

    @torch.no_grad()
    def step():
        logits = run(token, past_key_values=cache).logits
        cache.crop(-1)
        return logits

    return step


def autocast_training(compile):
    model = hf.Qwen2Model(
        hf.Qwen2Config(**text(2, 768, 12), num_key_value_heads=4, intermediate_size=2039)
    )
    return training(compile(model), tokens(3, 131), autocast=True)


def adamw(compile):
    shapes = [(509, 2039), (2039,), (2039, 509), (509,)] * 6
    weights = [torch.randn(shape, requires_grad=True) for shape in shapes]
    for weight in weights:
        weight.grad = torch.randn_like(weight)
    step = compile(torch.optim.AdamW(weights).step)
    return lambda: step() or weights[0]


def lstm(compile):
    torch._dynamo.config.allow_rnn = True
    return training(compile(torch.nn.LSTM(127, 257)), torch.randn(11, 13, 127, requires_grad=True))


def tiny(compile):
    run, x = compile(lambda x: x * 2 + 1), torch.randn(16)
    return lambda: run(x)
