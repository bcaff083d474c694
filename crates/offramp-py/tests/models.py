"""Small random models, and ways of comparing them with their offloaded twins."""

import copy
import re
import time

import offramp.torch
import torch
import transformers
from torch import nn

TEXT = {
    "vocab_size": 1024,
    "hidden_size": 128,
    "intermediate_size": 256,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": None,
}
CAUSAL = transformers.AutoModelForCausalLM


def saved(
    folder, kind="llama", auto=CAUSAL, stored=torch.float32, save=None, **settings
):
    """A checkpoint of that `model_type` in `folder`."""
    config = transformers.AutoConfig.for_model(kind, **(TEXT | settings))
    auto.from_config(config).to(stored).save_pretrained(folder, **(save or {}))
    return folder


def loaded(folder, device, auto=CAUSAL, budget="25%", **settings):
    """The plain model, and the offloaded one."""
    plain = auto.from_pretrained(folder, **settings).to(device)
    ours = offramp.torch.from_pretrained(
        auto, folder, budget=budget, device=device, **settings
    )
    return plain, ours


def twins(module, device, budget="25%"):
    ours = offramp.torch.offload(copy.deepcopy(module), budget=budget, device=device)
    assert streamed(ours)
    return module.to(device), ours


def stack(layers=8, width=256):
    return nn.Sequential(*(nn.Linear(width, width) for _ in range(layers)))


def tokens(device, length=12, batch=1):
    return torch.randint(2, 1000, (batch, length), device=device)


def streamed(model):
    return [
        it for it in model.parameters() if isinstance(it, offramp.torch.OffloadedTensor)
    ]


def assert_close(got, wanted, share=1e-4):
    """Within a share of the largest value, since a sum in pieces rounds differently."""
    assert not isinstance(got, offramp.torch.OffloadedTensor)
    largest = wanted.detach().abs().max().item() if wanted.numel() else 0
    torch.testing.assert_close(got, wanted, rtol=0, atol=share * largest)


def smallest_in(refusal):
    return int(re.search(r"smallest that works is (\d+) bytes", str(refusal.value))[1])


def soon(condition):
    """A runtime goes once its reads ahead have ended, which is a moment after its model."""
    deadline = time.monotonic() + 30
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.01)
    return condition()
