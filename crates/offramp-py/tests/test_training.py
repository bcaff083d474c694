import offramp.torch
import peft
import pytest
import torch
import transformers
from models import assert_close, loaded, saved, stack, streamed, tokens, twins


def adapted(model, **settings):
    torch.manual_seed(1)
    config = peft.LoraConfig(
        r=4, target_modules=["q_proj", "down_proj"], init_lora_weights=False, **settings
    )
    return peft.get_peft_model(model, config)


def trained(model):
    return [it for it in model.parameters() if it.requires_grad]


@pytest.mark.parametrize("checkpointing", [None, "reentrant", "saved tensors"])
def test_lora_has_the_right_gradients_on_one_plan(tmp_path, device, checkpointing):
    plain, ours = map(
        adapted, loaded(saved(tmp_path, tie_word_embeddings=True), device)
    )
    ids = tokens(device, batch=2)
    for model in (plain, ours):
        if checkpointing:
            model.gradient_checkpointing_enable(
                {"use_reentrant": checkpointing == "reentrant"}
            )
            model.enable_input_require_grads()
        for _ in range(4):
            model.train()(ids, labels=ids).loss.backward()
    for got, wanted in zip(trained(ours), trained(plain), strict=True):
        assert_close(got.grad, wanted.grad)
    now = offramp.torch.stats(ours)
    assert now["passes"] == 3 and now["planned_passes"] == 2


@pytest.mark.parametrize("use_dora", [False, True])
def test_an_adapter_is_saved_loaded_and_merged(tmp_path, device, use_dora):
    base = saved(tmp_path / "base", tie_word_embeddings=True)
    plain, ours = (adapted(it, use_dora=use_dora) for it in loaded(base, device))
    ids = tokens(device)
    wanted = plain(ids).logits
    ours.save_pretrained(tmp_path / "adapter")
    again = peft.PeftModel.from_pretrained(
        loaded(base, device)[1], tmp_path / "adapter"
    )
    # transformers by itself does not load DoRA's magnitudes.
    direct = [] if use_dora else [loaded(tmp_path / "adapter", device)[1]]
    for model in (again, *direct, ours.merge_and_unload()):
        assert streamed(model)
        assert_close(model(ids).logits, wanted)


def test_an_adapter_is_saved_with_an_offloaded_head(tmp_path, device):
    base = saved(tmp_path / "base")
    plain, ours = (
        adapted(it, modules_to_save=["lm_head"]) for it in loaded(base, device)
    )
    ids = tokens(device)
    for model in (plain, ours):
        model(ids, labels=ids).loss.backward()
        torch.optim.SGD(trained(model), lr=0.1).step()
    ours.save_pretrained(tmp_path / "adapter")
    again = peft.PeftModel.from_pretrained(
        loaded(base, device)[0], tmp_path / "adapter"
    )
    assert_close(again(ids).logits, plain(ids).logits)


@pytest.mark.parametrize("optimizer", [torch.optim.AdamW, offramp.torch.AdamW])
def test_offloaded_weights_can_be_trained_too(device, optimizer):
    plain, ours = twins(stack(), device)
    values = torch.randn(4, 256, device=device)
    for model, make in ((plain, torch.optim.AdamW), (ours, optimizer)):
        stepper = make(model.parameters(), eps=1e-3)
        for _ in range(3):
            stepper.zero_grad()
            model(values).square().sum().backward()
            stepper.step()
    assert len(streamed(ours)) == 8
    assert_close(ours(values), plain(values))


def test_the_trainer_trains_saves_and_resumes(tmp_path, device):
    base = saved(tmp_path / "base")
    rows = [{"input_ids": ids, "labels": ids} for ids in tokens("cpu", batch=16)]

    def train(model, optimizer, name, resume=None):
        settings = transformers.TrainingArguments(
            tmp_path / name,
            max_steps=4,
            per_device_train_batch_size=2,
            gradient_accumulation_steps=2,
            save_steps=2,
            use_cpu=device == "cpu",
            report_to=[],
            disable_tqdm=True,
        )
        trainer = transformers.Trainer(
            adapted(model),
            settings,
            train_dataset=rows,
            optimizer_cls_and_kwargs=optimizer,
        )
        trainer.train(resume)
        return trainer

    numbers = {"lr": 1e-2, "eps": 1e-4}
    ours = (offramp.torch.AdamW, numbers | {"budget": "1MiB"})
    plain, offloaded = loaded(base, device)
    wanted = train(plain, (torch.optim.AdamW, numbers), "plain").model
    whole = train(offloaded, ours, "ours")
    assert offramp.torch.stats(whole.optimizer)["offloaded_bytes"] > 0
    resumed = train(
        loaded(base, device)[1], ours, "again", str(tmp_path / "plain/checkpoint-2")
    )
    for trainer in (whole, resumed):
        for got, each in zip(trained(trainer.model), trained(wanted), strict=True):
            assert_close(got, each)
