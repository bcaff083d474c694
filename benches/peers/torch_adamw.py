"""Offramp's AdamW against torch's fused one, on a model's list of float32 parameters.

They take turns, and each step prints one JSON document with their parameters per second.
"""

import argparse
import json
import time

import offramp.torch
import torch
import transformers


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--steps", type=int, required=True)
    options = parser.parse_args()
    transformers.logging.disable_progress_bar()
    auto = transformers.AutoModelForCausalLM
    model = auto.from_pretrained(options.folder, dtype=torch.float32)
    theirs, ours = (
        [torch.nn.Parameter(it.detach().clone()) for it in model.parameters()]
        for _ in range(2)
    )
    for first, second in zip(theirs, ours):
        first.grad = second.grad = torch.randn_like(first)
    optimizers = {
        "fused": torch.optim.AdamW(theirs, fused=True),
        "offramp": offramp.torch.AdamW(ours, budget="100%"),
    }
    count = sum(it.numel() for it in ours)
    for step in range(options.steps + 1):
        rates = {}
        for name in sorted(optimizers, reverse=step % 2 == 1):
            start = time.perf_counter()
            optimizers[name].step()
            rates[name] = count / (time.perf_counter() - start)
        # The first step makes the state.
        if step:
            print(json.dumps(rates))
    torch.testing.assert_close(ours, theirs)


if __name__ == "__main__":
    main()
