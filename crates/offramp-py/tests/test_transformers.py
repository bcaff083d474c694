import json
import threading

import offramp
import pytest
import safetensors.torch
import torch
import transformers
from models import CAUSAL, assert_close, loaded, saved, smallest_in, streamed, tokens
from offramp.torch import OffloadedTensor, from_pretrained, stats

SEQUENCE = transformers.AutoModelForSeq2SeqLM
SPEECH = {
    "d_model": 128,
    "encoder_layers": 2,
    "decoder_layers": 2,
    "encoder_attention_heads": 4,
    "decoder_attention_heads": 4,
    "encoder_ffn_dim": 256,
    "decoder_ffn_dim": 256,
    "max_source_positions": 50,
    "decoder_start_token_id": 1,
}


def generated(model, ids, **settings):
    return model.generate(ids, max_new_tokens=6, do_sample=False, **settings)


@pytest.mark.parametrize("kind", ["llama", "gpt2", "gemma2", "gpt_neox", "mamba"])
@pytest.mark.parametrize("is_tied", [False, True])
def test_a_decoder_generates_the_same_on_a_plan(tmp_path, device, kind, is_tied):
    settings = {"head_dim": 32} if kind == "gemma2" else {}
    folder = saved(tmp_path, kind, tie_word_embeddings=is_tied, **settings)
    plain, ours = loaded(folder, device)
    ids = tokens(device)
    assert torch.equal(generated(ours, ids), generated(plain, ids))
    now = stats(ours)
    assert now["planned_passes"] >= 3 and now["peak_bytes"] <= now["budget_bytes"]
    with torch.inference_mode():
        assert_close(ours(ids).logits, plain(ids).logits)
    head, table = ours.get_output_embeddings(), ours.get_input_embeddings()
    assert (head.weight is table.weight) == is_tied


@pytest.mark.parametrize(
    ("stored", "dtype"),
    [
        (torch.bfloat16, torch.float32),
        (torch.float32, torch.bfloat16),
        (torch.bfloat16, torch.float16),
        (torch.bfloat16, "auto"),
    ],
)
def test_the_type_is_honoured_within_the_budget(tmp_path, device, stored, dtype):
    folder = saved(tmp_path, stored=stored, save={"max_shard_size": "300KB"})
    plain, ours = loaded(folder, device, dtype=dtype)
    for got, wanted in zip(ours.parameters(), plain.parameters(), strict=True):
        assert (got.dtype, got.device) == (wanted.dtype, wanted.device)
        assert torch.equal(got, wanted)
    ids = tokens(device)
    assert_close(
        ours(ids).logits, plain(ids).logits, 4 * torch.finfo(plain.dtype).eps + 1e-4
    )
    assert (
        stats(ours)["budget_bytes"] == sum(it.nbytes for it in plain.parameters()) // 4
    )


def test_an_encoder_decoder_generates_with_beams(tmp_path, device):
    sizes = {
        "d_ff": 256,
        "d_kv": 32,
        "decoder_start_token_id": 0,
        "num_decoder_layers": 2,
    }
    plain, ours = loaded(saved(tmp_path, "t5", SEQUENCE, **sizes), device, SEQUENCE)
    ids = tokens(device, batch=2)
    for _ in range(3):
        assert torch.equal(
            generated(ours, ids, num_beams=2), generated(plain, ids, num_beams=2)
        )
    assert stats(ours)["planned_passes"] > 0


def test_speech_and_vision_models_convolve(tmp_path, device):
    auto = transformers.AutoModelForSpeechSeq2Seq
    plain, ours = loaded(
        saved(tmp_path / "speech", "whisper", auto, **SPEECH), device, auto
    )
    inputs = torch.randn(1, 80, 100, device=device), None, tokens(device)
    assert_close(ours(*inputs).logits, plain(*inputs).logits)
    auto = transformers.AutoModelForImageClassification
    plain, ours = loaded(
        saved(tmp_path / "vision", "vit", auto, image_size=64), device, auto
    )
    image = torch.randn(2, 3, 64, 64, device=device)
    assert_close(ours(image).logits, plain(image).logits)


def test_a_pipeline_takes_the_model(tmp_path, device):
    plain, ours = loaded(saved(tmp_path), device)
    from tokenizers import Tokenizer, models, pre_tokenizers

    words = Tokenizer(
        models.WordLevel({str(it): it for it in range(1024)}, unk_token="0")
    )
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words)
    pipelines = [
        transformers.pipeline(
            "text-generation", model, tokenizer=tokenizer, device=device
        )
        for model in (plain, ours)
    ]
    wanted, got = (it("5 6 7", max_new_tokens=5, do_sample=False) for it in pipelines)
    assert got == wanted and stats(pipelines[1])["read_bytes"] > 0


def test_a_whole_budget_gives_ordinary_tensors(tmp_path, device):
    plain, ours = loaded(saved(tmp_path), device, budget="100%")
    assert all(type(it) is torch.nn.Parameter for it in ours.parameters())
    ids = tokens(device)
    assert_close(ours(ids).logits, plain(ids).logits)


def test_a_new_head_is_initialised_and_loading_is_reported(tmp_path, device):
    auto, folder = transformers.AutoModelForSequenceClassification, saved(tmp_path)
    ours, report = from_pretrained(
        auto, folder, budget="25%", device=device, output_loading_info=True
    )
    assert set(report["missing_keys"]) == {"score.weight"}
    assert 0.01 < ours.score.weight.std() < 0.03


def test_a_stored_head_is_tied_only_if_it_is_the_table(tmp_path, device):
    file = saved(tmp_path, tie_word_embeddings=True) / "model.safetensors"
    tensors = {
        name: it.clone() for name, it in safetensors.torch.load_file(file).items()
    }
    for change in (0, 1):
        head = tensors["model.embed_tokens.weight"].clone()
        head[-1, -1] += change
        file.unlink()
        safetensors.torch.save_file(
            tensors | {"lm_head.weight": head}, file, {"format": "pt"}
        )
        ours = from_pretrained(CAUSAL, tmp_path, budget="25%", device=device)
        assert (ours.lm_head.weight is ours.model.embed_tokens.weight) == (not change)
        assert torch.equal(ours.lm_head.weight, head.to(device))


@pytest.mark.parametrize("padding", [1, 2, 4, 8])
def test_tensors_at_any_offset_are_aligned_for_use(tmp_path, device, padding):
    file = saved(tmp_path) / "model.safetensors"
    plain = CAUSAL.from_pretrained(tmp_path).to(device)
    data = file.read_bytes()
    end = 8 + int.from_bytes(data[:8], "little")
    header = data[8:end] + b" " * padding
    file.unlink()
    file.write_bytes(len(header).to_bytes(8, "little") + header + data[end:])
    ours, ids = (
        from_pretrained(CAUSAL, tmp_path, budget="25%", device=device),
        tokens(device),
    )
    assert_close(ours(ids).logits, plain(ids).logits)


def test_the_smallest_budget_is_named_and_works(tmp_path, device):
    folder = saved(tmp_path)
    with pytest.raises(offramp.BudgetTooSmallError) as refusal:
        from_pretrained(CAUSAL, folder, budget=1000, device=device)
    with pytest.raises(offramp.BudgetTooSmallError):
        from_pretrained(CAUSAL, folder, budget=smallest_in(refusal) - 1, device=device)
    plain, ours = loaded(folder, device, budget=smallest_in(refusal))
    ids = tokens(device, 3)
    assert_close(ours(ids).logits, plain(ids).logits)


def test_what_cannot_be_streamed_is_refused_by_name(tmp_path, device):
    def refused(words, **settings):
        with pytest.raises(offramp.UnsupportedError, match=words):
            from_pretrained(CAUSAL, tmp_path, budget="25%", device=device, **settings)

    config, file = saved(tmp_path) / "config.json", tmp_path / "model.safetensors"
    refused("device_map", device_map="auto")
    refused("offramp exec", gguf_file="model.gguf")
    settings = json.loads(config.read_text())
    config.write_text(
        json.dumps(settings | {"quantization_config": {"quant_method": "gptq"}})
    )
    refused("quantised .*gptq")
    config.write_text(json.dumps(settings))
    torch.save(safetensors.torch.load_file(file), tmp_path / "pytorch_model.bin")
    file.unlink()
    refused("pytorch_model.bin is a pickle")
    assert not streamed(CAUSAL.from_pretrained(tmp_path))


def test_a_damaged_or_changed_checkpoint_is_named(tmp_path, device):
    file = saved(tmp_path) / "model.safetensors"
    ours, ids = (
        from_pretrained(CAUSAL, tmp_path, budget="25%", device=device),
        tokens(device),
    )
    ours(ids)
    with file.open("r+b") as opened:
        opened.truncate(100_000)
    with pytest.raises(offramp.InvalidDataError, match="model.safetensors changed"):
        ours(ids)
    with pytest.raises(offramp.InvalidDataError, match="model.safetensors"):
        from_pretrained(CAUSAL, tmp_path, budget="25%", device=device)


def test_another_thread_reads_files_as_usual_meanwhile(tmp_path, device):
    file, seen = saved(tmp_path) / "model.safetensors", []

    class Meddling(transformers.LlamaForCausalLM):
        def __init__(self, config):
            super().__init__(config)
            other = threading.Thread(
                target=lambda: seen.append(safetensors.torch.load_file(file))
            )
            other.start()
            other.join()

    assert streamed(from_pretrained(Meddling, tmp_path, budget="25%", device=device))
    assert not any(isinstance(it, OffloadedTensor) for it in seen[0].values())


@pytest.mark.parametrize("kind", ["llama", "mixtral"])
def test_a_model_saves_itself_even_over_its_own_checkpoint(tmp_path, device, kind):
    plain, ours = loaded(saved(tmp_path / "a", kind, tie_word_embeddings=True), device)
    ours.save_pretrained(tmp_path / "b")
    before, after = (
        safetensors.torch.load_file(tmp_path / it / "model.safetensors") for it in "ab"
    )
    assert before.keys() == after.keys()
    assert all(torch.equal(before[name], after[name]) for name in before)
    plain, ids = plain.to(torch.float64).to(torch.float32), tokens(device)
    ours.save_pretrained(tmp_path / "a")
    assert_close(
        CAUSAL.from_pretrained(tmp_path / "a").to(device)(ids).logits, plain(ids).logits
    )
    assert_close(ours(ids).logits, plain(ids).logits)


def test_the_vocabulary_can_grow(tmp_path, device):
    plain, ours = loaded(saved(tmp_path, tie_word_embeddings=True), device)
    for model in (plain, ours):
        torch.manual_seed(1)
        model.resize_token_embeddings(1100, mean_resizing=False)
    ids = torch.tensor([[3, 1099]], device=device)
    assert isinstance(ours.lm_head.weight, OffloadedTensor)
    assert_close(ours(ids).logits, plain(ids).logits)
