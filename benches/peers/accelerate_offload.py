"""Times greedy float32 decoding with transformers and accelerate's disk offload.

It reads the published checkpoint, with free use of the page cache, and prints one JSON document.
"""

import argparse
import json
import statistics
import tempfile
import time
from typing import Any

import torch
import transformers

RESIDENT_SHARE = 0.25


def placement(folder: str) -> dict[str, str]:
    """The embedding and then whole layers in memory, up to the share, and the rest on disk.

    This keeps more resident than `device_map="auto"` does with the same budget.
    """
    with torch.device("meta"):
        config = transformers.AutoConfig.from_pretrained(folder)
        shell = transformers.AutoModelForCausalLM.from_config(config)

    def size(module: Any) -> int:
        return sum(parameter.numel() for parameter in module.parameters())

    layers = shell.model.layers
    left = size(shell) * RESIDENT_SHARE - (size(shell) - size(layers))
    kept = int(left // size(layers[0]))
    places = dict.fromkeys(
        ["model.embed_tokens", "model.norm", "model.rotary_emb", "lm_head"], "cpu"
    )
    for index in range(len(layers)):
        places[f"model.layers.{index}"] = "cpu" if index < kept else "disk"
    return places


def decode(model: Any, prompt: list[int], count: int) -> tuple[list[int], list[float]]:
    """The tokens, and the seconds that each took after the first."""
    tokens: list[int] = []
    seconds: list[float] = []
    ids, cache = prompt, None
    with torch.inference_mode():
        for _ in range(count + 1):
            start = time.perf_counter()
            output = model(torch.tensor([ids]), past_key_values=cache, logits_to_keep=1)
            ids, cache = [int(output.logits[0, -1].argmax())], output.past_key_values
            seconds.append(time.perf_counter() - start)
            tokens += ids
    return tokens, seconds[1:]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--prompt-ids", type=int, nargs="+", required=True)
    parser.add_argument("--tokens", type=int, required=True)
    options = parser.parse_args()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    with tempfile.TemporaryDirectory() as spill:
        model = transformers.AutoModelForCausalLM.from_pretrained(
            options.folder,
            dtype=torch.float32,
            device_map=placement(options.folder),
            offload_folder=spill,
        )
        tokens, seconds = decode(model, options.prompt_ids, options.tokens)
    rate = 1 / statistics.median(seconds)
    print(json.dumps({"tokens": tokens, "tokens_per_second": rate}))


if __name__ == "__main__":
    main()
