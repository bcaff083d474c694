import json

import pytest
import torch
import transformers
from models import assert_close, loaded, saved, tokens, twins
from offramp.torch import stats
from offramp.torch._placement import PLACEMENTS

MANY = {"num_experts_per_tok": 2, "intermediate_size": 128, "num_hidden_layers": 2}
MIXTURES = {
    "mixtral": {"num_local_experts": 32},  # Stored one by one.
    "qwen2_moe": {
        "num_experts": 32,
        "moe_intermediate_size": 128,
        "shared_expert_intermediate_size": 64,
    },
    "granitemoe": {"num_local_experts": 32},  # Stored fused.
    "gpt_oss": {"num_local_experts": 32, "head_dim": 32},  # Transposed, with biases.
    "llama4_text": {
        "num_local_experts": 32,
        "head_dim": 32,
        "intermediate_size_mlp": 128,
    },
    "jetmoe": {"num_local_experts": 32, "kv_channels": 32},
}


def expert_bytes(model):
    return sum(it.nbytes for it in model.parameters() if it.ndim == 3)


def read_for(model, run):
    before = stats(model)["read_bytes"]
    run()
    return stats(model)["read_bytes"] - before


@pytest.mark.parametrize("kind", MIXTURES)
def test_a_token_reads_only_its_experts(tmp_path, device, kind):
    plain, ours = loaded(saved(tmp_path, kind, **MANY | MIXTURES[kind]), device)
    with torch.no_grad():
        one = tokens(device, 1)
        # Two of 32 are chosen, and as many may be guessed.
        assert 0 < read_for(ours, lambda: ours(one)) < expert_bytes(plain) / 6
        assert stats(ours)["expert_misses"] > 0
        ours(one)
        assert read_for(ours, lambda: ours(one)) < expert_bytes(plain) / 16
        for ids in (one, tokens(device, 64, batch=2)):
            assert_close(ours(ids).logits, plain(ids).logits)


def test_the_next_layers_experts_are_guessed(tmp_path, device):
    settings = MANY | MIXTURES["mixtral"] | {"initializer_range": 0.005}
    folder = saved(tmp_path, "mixtral", **settings)
    _, ours = loaded(folder, device, experts_implementation="grouped_mm")
    with torch.no_grad():
        for ids in tokens(device, 1, batch=20):
            ours(ids[None])
    experts = json.loads(PLACEMENTS[ours].tiers.runtime.stats())["scheduler"]["experts"]
    assert experts["good_guesses"] > experts["guesses"] / 2 > 0


@pytest.mark.parametrize("implementation", ["eager", "batched_mm", "grouped_mm"])
@pytest.mark.parametrize("budget", ["25%", "3%"])
def test_each_implementation_gives_the_same_gradients(
    tmp_path, device, implementation, budget
):
    folder = saved(
        tmp_path, "mixtral", stored=torch.bfloat16, **MANY | MIXTURES["mixtral"]
    )
    settings = {"experts_implementation": implementation, "dtype": torch.float32}
    ids, results = tokens(device, 4), []
    for model in loaded(folder, device, budget=budget, **settings):
        model.requires_grad_(False)
        inputs = model.get_input_embeddings()(ids).requires_grad_()
        model(inputs_embeds=inputs, labels=ids).loss.backward()
        results.append(inputs.grad)
    assert_close(results[1], results[0])


def test_experts_that_are_modules_are_read_only_when_chosen(tmp_path, device):
    auto = transformers.AutoModelForSeq2SeqLM
    sizes = {"d_ff": 256, "d_kv": 32, "num_experts": 32, "num_decoder_layers": 2}
    layers = {"num_sparse_encoder_layers": 1, "num_sparse_decoder_layers": 1}
    folder = saved(tmp_path, "switch_transformers", auto, **sizes | layers)
    plain, ours = loaded(folder, device, auto)
    inputs = {"input_ids": tokens(device, 1), "decoder_input_ids": tokens(device, 1)}
    assert_close(ours(**inputs).logits, plain(**inputs).logits)
    assert stats(ours)["read_bytes"] < stats(ours)["offloaded_bytes"] / 4


def test_experts_of_a_loaded_model_are_routed_also_after_a_write(device):
    config = transformers.AutoConfig.for_model(
        "mixtral",
        vocab_size=1024,
        hidden_size=128,
        num_attention_heads=4,
        num_key_value_heads=2,
        **MANY | MIXTURES["mixtral"],
    )
    plain, ours = twins(transformers.AutoModelForCausalLM.from_config(config), device)
    ids = tokens(device, 1)
    with torch.no_grad():
        for model in (plain, ours):
            model.model.layers[0].mlp.experts.down_proj.mul_(2)
        assert read_for(ours, lambda: ours(ids)) < expert_bytes(plain) / 6
        assert_close(ours(ids).logits, plain(ids).logits)


def test_weights_that_the_library_rearranges_go_through_a_file(tmp_path, device):
    from transformers.conversion_mapping import register_checkpoint_conversion_mapping
    from transformers.core_model_loading import Transpose, WeightConverter

    folder = saved(tmp_path, "olmo", intermediate_size=128)
    turn = WeightConverter(
        "up_proj.weight", "up_proj.weight", operations=[Transpose(0, 1)]
    )
    register_checkpoint_conversion_mapping("olmo", [turn], overwrite=True)
    plain, ours = loaded(folder, device)
    extent = ours.model.layers[0].mlp.up_proj.weight._weight.contents.files.extents[0]
    assert type(extent.source).__name__ == "Conversions"
    ids = tokens(device)
    assert_close(ours(ids).logits, plain(ids).logits)
    # The checkpoint goes on serving once nothing needs that file.
    del extent
    for model in (plain, ours):
        for layer in model.model.layers:
            layer.mlp.up_proj.weight.data.mul_(2)
    assert_close(ours(ids).logits, plain(ids).logits)
