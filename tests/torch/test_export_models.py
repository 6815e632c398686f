"""`compiled.export` on models from transformers and timm, as they come."""

import architectures
import compiled
import pytest
import torch
import transformers as hf
from torch.testing import assert_close


@pytest.fixture(autouse=True)
def without_gradients():
    with torch.no_grad():
        yield


@pytest.mark.parametrize("name", ["llama", "mixtral", "bert", "t5", "swin", "resnet"])
def test_a_model_matches_eager(name):
    model, examples = getattr(architectures, name)()
    program = compiled.export(model.eval(), (), examples)
    inputs = {key: each.flip(0) for key, each in examples.items()}
    actual, expected = program(**inputs), model(**inputs)
    assert type(actual) is type(expected)
    assert_close(actual, expected, atol=1e-4, rtol=1e-4)


@pytest.fixture
def llama():
    config = hf.LlamaConfig(**architectures.DECODER | {"use_cache": True, "num_hidden_layers": 2})
    return hf.LlamaForCausalLM(config).eval()


def new_cache(model, is_allocated):
    cache = hf.StaticCache(model.config, max_cache_len=8)
    if is_allocated:
        cache.early_initialization(1, 2, 8, torch.float32, torch.device("cpu"))
    return cache


def contents(cache):
    return [(layer.keys, layer.values) for layer in cache.layers], int(cache.get_seq_length())


@pytest.mark.parametrize("freeze", [False, True])
@pytest.mark.parametrize("is_allocated", [False, True])
def test_a_static_cache_is_changed_in_place(llama, is_allocated, freeze):
    tokens, example = torch.randint(96, (1, 6)), new_cache(llama, is_allocated)
    prefill, decode = (
        compiled.export(llama, (each,), {"past_key_values": example}, freeze=freeze)
        for each in (tokens[:, :3], tokens[:, :1])
    )
    assert example.get_seq_length() == 0 and example.layers[0].is_initialized == is_allocated
    for cache in example, new_cache(llama, is_allocated):
        twin = new_cache(llama, is_allocated)
        for program, part in zip(
            [prefill, *[decode] * 3], tokens.split([3, 1, 1, 1], 1), strict=True
        ):
            output = program(part, past_key_values=cache)
            assert_close(output.logits, llama(part, past_key_values=twin).logits)
            assert output.past_key_values is cache
            assert_close(contents(cache), contents(twin))


@pytest.mark.parametrize("is_allocated", [False, True])
def test_an_artifact_holds_the_cache(llama, is_allocated, tmp_path):
    tokens, cache = torch.randint(96, (4, 1, 1)), new_cache(llama, is_allocated)
    compiled.export(llama, (tokens[0],), {"past_key_values": cache}).save(tmp_path / "llama")
    loaded = compiled.load(tmp_path / "llama")
    for token in tokens:
        assert_close(loaded(token).logits, llama(token, past_key_values=cache).logits)


def test_a_new_dynamic_cache_is_a_result(llama):
    tokens = torch.randint(96, (1, 4))
    actual, expected = compiled.export(llama, (tokens.flip(1),))(tokens), llama(tokens)
    assert_close(contents(actual.past_key_values), contents(expected.past_key_values))
    steps = [llama(tokens[:, :1], past_key_values=x.past_key_values) for x in (actual, expected)]
    assert_close(steps[0].logits, steps[1].logits)


def test_a_cache_that_grows_is_refused(llama):
    tokens = torch.randint(96, (1, 4))
    for cache in llama(tokens).past_key_values, hf.DynamicCache():
        length = cache.get_seq_length()
        with pytest.raises(compiled.ExportError, match="changes past_key_values.layers"):
            compiled.export(llama, (tokens,), {"past_key_values": cache})
        assert cache.get_seq_length() == length
