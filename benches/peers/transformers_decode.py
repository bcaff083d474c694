"""Times greedy decoding with transformers, and prints one JSON document for each engine.

An engine is `plain`, `accelerate`, or a budget for Offramp such as `25%`. Several take turns, token
by token. accelerate offloads to disk, or with `--gpu` to host memory.
"""

import argparse
import json
import os
import statistics
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers
from tokenizers import Tokenizer

RESIDENT_SHARE = 0.25


def placement(folder: str, near: int | str, far: str) -> dict[str, int | str]:
    """The embedding and then whole layers `near`, up to the share, and the rest `far`.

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
        ["model.embed_tokens", "model.norm", "model.rotary_emb", "lm_head"], near
    )
    for index in range(len(layers)):
        places[f"model.layers.{index}"] = near if index < kept else far
    return places


class Engine:
    def __init__(self, name: str, options: argparse.Namespace, spill: str) -> None:
        auto, folder = transformers.AutoModelForCausalLM, options.folder
        device = "cuda" if options.gpu else "cpu"
        self.model: Any
        self.read_bytes: Callable[[], int] = lambda: 0
        if name == "plain":
            self.model = auto.from_pretrained(folder, dtype=options.dtype).to(device)
        elif name == "accelerate":
            places = placement(
                folder, *((0, "cpu") if options.gpu else ("cpu", "disk"))
            )
            self.model = auto.from_pretrained(
                folder, dtype=options.dtype, device_map=places, offload_folder=spill
            )
        else:
            import offramp.torch

            self.model = offramp.torch.from_pretrained(
                auto, folder, budget=name, device=device, dtype=options.dtype
            )
            self.read_bytes = lambda: offramp.torch.stats(self.model)["read_bytes"]
        self.ids, self.cache = options.prompt_ids, None
        self.tokens: list[int] = []
        self.seconds: list[float] = []

    def next_token(self) -> None:
        start = time.perf_counter()
        batch = torch.tensor([self.ids], device=self.model.device)
        output = self.model(batch, past_key_values=self.cache, logits_to_keep=1)
        self.ids, self.cache = (
            [int(output.logits[0, -1].argmax())],
            output.past_key_values,
        )
        self.seconds.append(time.perf_counter() - start)
        self.tokens += self.ids


def join(cgroup: Path, folder: str) -> None:
    """Enters the memory cap once the libraries are loaded, so that it is for the model."""
    with torch.device("meta"):
        config = transformers.AutoConfig.from_pretrained(folder)
        transformers.AutoModelForCausalLM.from_config(config)
    (cgroup / "cgroup.procs").write_text(str(os.getpid()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("engines", nargs="+")
    prompt = parser.add_mutually_exclusive_group(required=True)
    prompt.add_argument("--prompt-ids", type=int, nargs="+")
    prompt.add_argument("--prompt")
    parser.add_argument("--tokens", type=int, required=True)
    parser.add_argument("--dtype", default="auto")
    parser.add_argument("--gpu", action="store_true")
    parser.add_argument("--cgroup", type=Path)
    options = parser.parse_args()
    warnings.simplefilter("ignore", FutureWarning)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    if options.prompt:
        file = Path(options.folder) / "tokenizer.json"
        options.prompt_ids = Tokenizer.from_file(str(file)).encode(options.prompt).ids
    if options.cgroup:
        join(options.cgroup, options.folder)
    with tempfile.TemporaryDirectory() as spill:
        engines = [Engine(name, options, spill) for name in options.engines]
        with torch.inference_mode():
            for engine in engines:
                engine.next_token()
            before = [engine.read_bytes() for engine in engines]
            for turn in range(options.tokens):
                for engine in engines[:: -1 if turn % 2 else 1]:
                    engine.next_token()
    for engine, read in zip(engines, before):
        seconds = engine.seconds[1:]
        report = {
            "tokens": engine.tokens,
            "tokens_per_second": 1 / statistics.median(seconds),
            "bytes_per_second": (engine.read_bytes() - read) / sum(seconds),
        }
        print(json.dumps(report))


if __name__ == "__main__":
    main()
