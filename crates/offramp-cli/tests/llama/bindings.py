"""usage: bindings.py MODEL PROMPT

Loads a model twice with llama-cpp-python, and prints each load's tokens and a hash of its logits.
"""

import hashlib
import itertools
import json
import sys

from llama_cpp import Llama


def generate(path: str, prompt: str) -> dict[str, object]:
    model = Llama(
        path,
        n_ctx=256,
        n_threads=2,
        n_threads_batch=2,
        logits_all=True,
        seed=1,
        verbose=False,
    )
    tokens = list(itertools.islice(model.generate(model.tokenize(prompt.encode())), 8))
    logits = hashlib.sha256(model.scores[: model.n_tokens].tobytes()).hexdigest()
    model.close()
    return {"tokens": tokens, "logits": logits}


if __name__ == "__main__":
    print(json.dumps([generate(sys.argv[1], sys.argv[2]) for _ in range(2)]))
