import diffusers
import offramp
import pytest
import torch
import transformers
from models import assert_close, streamed
from offramp.torch import from_pretrained, offload, stats


def unet():
    return diffusers.UNet2DModel(
        sample_size=16,
        block_out_channels=(64, 64),
        norm_num_groups=8,
        down_block_types=("DownBlock2D", "AttnDownBlock2D"),
        up_block_types=("AttnUpBlock2D", "UpBlock2D"),
    )


def latent_pipeline():
    text = transformers.CLIPTextConfig(
        vocab_size=1024,
        hidden_size=64,
        intermediate_size=256,
        num_hidden_layers=2,
        num_attention_heads=4,
    )
    return diffusers.StableDiffusionPipeline(
        vae=diffusers.AutoencoderKL(block_out_channels=(64,)),
        text_encoder=transformers.CLIPTextModel(text),
        tokenizer=None,
        unet=diffusers.UNet2DConditionModel(
            sample_size=8,
            block_out_channels=(64, 64),
            layers_per_block=1,
            cross_attention_dim=64,
            down_block_types=("DownBlock2D", "CrossAttnDownBlock2D"),
            up_block_types=("CrossAttnUpBlock2D", "UpBlock2D"),
        ),
        scheduler=diffusers.DDIMScheduler(clip_sample=False, steps_offset=1),
        safety_checker=None,
        feature_extractor=None,
        requires_safety_checker=False,
    )


@torch.no_grad()
def image(pipeline, device):
    pipeline.set_progress_bar_config(disable=True)
    text = pipeline.text_encoder(torch.tensor([[5, 6, 7]], device=device))[0]
    return pipeline(
        prompt_embeds=text,
        guidance_scale=1,
        num_inference_steps=6,
        generator=torch.Generator().manual_seed(2),
        output_type="pt",
    ).images


@pytest.mark.parametrize("shard_size", ["1GB", "500KB"])
def test_a_model_loads_in_place_and_saves(tmp_path, device, shard_size):
    plain = unet().eval()
    plain.save_pretrained(tmp_path / "a", max_shard_size=shard_size)
    ours = from_pretrained(
        diffusers.UNet2DModel, tmp_path / "a", budget="25%", device=device
    )
    assert all(it._weight.contents.files for it in streamed(ours))
    sample = torch.randn(1, 3, 16, 16, device=device)
    wanted = plain.to(device)(sample, 3).sample
    assert_close(ours(sample, 3).sample, wanted)
    ours.save_pretrained(tmp_path / "b")
    again = diffusers.UNet2DModel.from_pretrained(tmp_path / "b").to(device)
    assert_close(again(sample, 3).sample, wanted)


def test_a_pipelines_models_share_one_budget(tmp_path, device):
    latent_pipeline().save_pretrained(tmp_path)
    auto = diffusers.DiffusionPipeline
    wanted = image(auto.from_pretrained(tmp_path, tokenizer=None).to(device), device)
    for ours in (
        from_pretrained(auto, tmp_path, tokenizer=None, budget="30%", device=device),
        offload(
            auto.from_pretrained(tmp_path, tokenizer=None), budget="30%", device=device
        ),
    ):
        assert (
            streamed(ours.unet) and streamed(ours.vae) and streamed(ours.text_encoder)
        )
        for _ in range(2):
            assert_close(image(ours.to(device), device), wanted, 1e-3)
        now = stats(ours)
        assert now["offloaded_bytes"] == stats(ours.vae)["offloaded_bytes"]
        assert now["peak_bytes"] <= now["budget_bytes"] and now["planned_passes"] >= 4


def test_a_pickle_and_a_quantised_model_are_refused(tmp_path, device):
    model = unet()
    model.save_pretrained(tmp_path, safe_serialization=False)
    with pytest.raises(offramp.UnsupportedError, match="is a pickle"):
        from_pretrained(diffusers.UNet2DModel, tmp_path, budget="25%", device=device)
    model.register_to_config(quantization_config={"quant_method": "bitsandbytes"})
    model.save_config(tmp_path)
    with pytest.raises(offramp.UnsupportedError, match="quantised"):
        from_pretrained(diffusers.UNet2DModel, tmp_path, budget="25%", device=device)
