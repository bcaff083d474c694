"""Writes random tokenizer folders with what transformers makes of them, for `tests/text`.

The committed file: tokenizer_folders.py --seed 1 --count 70 tokenizers.json
"""

import argparse
import json
import random
import tempfile
from pathlib import Path
from typing import Any

from tokenizers import pre_tokenizers
from transformers import AutoTokenizer, logging

Json = dict[str, Any]

WORDS = ["the", "cat", "12", "123", "'s", "'S", "\u00e9", "..", "\n\n", "  "]
KNOWN = ["<unk>", "<s>", "</s>", "<|endoftext|>"]
NEW = ["<a>", "<b>", "<pad>", "cat", "e\u0301", " x"]
PIECES = (
    WORDS
    + KNOWN
    + NEW
    + [
        " ",
        " ",
        " ",
        " the",
        "\n",
        "\t",
        "\u4e2d",
        "\U0001f600",
        "\ufffd",
        " .",
        "\u2581",
    ]
)
CLASSES = [
    "LlamaTokenizer",
    "LlamaTokenizerFast",
    "Qwen2Tokenizer",
    "Qwen2TokenizerFast",
    "GPT2Tokenizer",
]
CLASSES += [
    "CodeLlamaTokenizer",
    "PreTrainedTokenizerFast",
    "PreTrainedTokenizer",
    "TokenizersBackend",
]
NAMES = ["bos_token", "eos_token", "unk_token", "pad_token", "sep_token", "image_token"]
SHOWN = "{{ bos_token }}{{ [eos_token, unk_token, pad_token, sep_token, image_token] | join(' ') }}"
BYTE_LEVEL = {
    "type": "ByteLevel",
    "add_prefix_space": False,
    "trim_offsets": True,
    "use_regex": True,
}
SPACES = {"type": "Replace", "pattern": {"String": "\u2581"}, "content": " "}
STRIP = {"type": "Strip", "content": " ", "start": 1, "stop": 0}


def model(is_byte_level: bool) -> Json:
    """Every byte, and merges that spell the words with and without a space before them."""
    if is_byte_level:
        spell = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
        words = [
            spell.pre_tokenize_str(space + word)[0][0]
            for word in WORDS
            for space in ("", " ")
        ]
        names = KNOWN + sorted(pre_tokenizers.ByteLevel.alphabet())
    else:
        words = [
            (space + word).replace(" ", "\u2581")
            for word in WORDS
            for space in ("", " ")
        ]
        names = (
            KNOWN
            + [f"<0x{byte:02X}>" for byte in range(256)]
            + sorted(set("".join(words)))
        )
    merges = list(
        dict.fromkeys(
            (word[:at], word[at]) for word in words for at in range(1, len(word))
        )
    )
    vocab = {
        name: number
        for number, name in enumerate(names + ["".join(pair) for pair in merges])
    }
    return {
        "type": "BPE",
        "vocab": vocab,
        "merges": merges,
        "byte_fallback": not is_byte_level,
    }


MODELS = [model(False), model(True)]


def pipeline(rng: random.Random, is_byte_level: bool) -> Json:
    if is_byte_level:
        digits = {
            "type": "Sequence",
            "pretokenizers": [
                {"type": "Digits", "individual_digits": True},
                BYTE_LEVEL,
            ],
        }
        normalizer = rng.choice([None, {"type": "NFC"}])
        return {
            "normalizer": normalizer,
            "pre_tokenizer": rng.choice([BYTE_LEVEL, digits]),
            "decoder": BYTE_LEVEL,
        }
    metaspace = {
        "type": "Metaspace",
        "replacement": "\u2581",
        "prepend_scheme": rng.choice(["first", "always", "never"]),
    }
    mark = {"type": "Replace", "pattern": {"String": " "}, "content": "\u2581"}
    prepend = {
        "type": "Sequence",
        "normalizers": [{"type": "Prepend", "prepend": "\u2581"}, mark],
    }
    joined: list[Json] = [{"type": "ByteFallback"}, {"type": "Fuse"}]
    orders: list[list[Any]] = [
        [SPACES, *joined, STRIP],
        [SPACES, *joined],
        [*joined, SPACES, STRIP],
        [metaspace, *joined],
    ]
    decoder = rng.choice(
        [None, metaspace]
        + [{"type": "Sequence", "decoders": order} for order in orders]
    )
    spaces: list[Json] = [{"normalizer": prepend}, {"pre_tokenizer": metaspace}]
    return rng.choice(spaces) | {"decoder": decoder}


def token(rng: random.Random, content: str) -> Json:
    flags = {
        name: rng.random() < 0.2
        for name in ("single_word", "lstrip", "rstrip", "normalized")
    }
    return {"content": content, "special": rng.random() < 0.7} | flags


def some(rng: random.Random, share: float, fields: Json) -> Json:
    return {name: value for name, value in fields.items() if rng.random() < share}


def folder(rng: random.Random, is_byte_level: bool) -> Json:
    def name() -> str:
        return rng.choice(KNOWN + NEW)

    def numbered() -> list[tuple[int, str]]:
        known = [
            (KNOWN.index(content), content)
            for content in rng.sample(KNOWN, rng.randint(0, 2))
        ]
        first = len(MODELS[is_byte_level]["vocab"])
        return sorted(known) + list(
            enumerate(rng.sample(NEW, rng.randint(0, 2)), first)
        )

    def named(kind: Json) -> Any:
        return rng.choice(
            [
                name(),
                name(),
                None,
                some(rng, 0.4, token(rng, "")) | {"content": name()} | kind,
            ]
        )

    def template(mark: str) -> str:
        return mark + SHOWN + "{% for m in messages %}{{ m.content }}{% endfor %}"

    start = {
        "type": "TemplateProcessing",
        "single": [
            {"SpecialToken": {"id": "<s>", "type_id": 0}},
            {"Sequence": {"id": "A", "type_id": 0}},
        ],
        "pair": [],
        "special_tokens": {"<s>": {"id": "<s>", "ids": [1], "tokens": ["<s>"]}},
    }
    padding = {
        "strategy": {"Fixed": 40},
        "direction": "Left",
        "pad_id": 0,
        "pad_type_id": 0,
        "pad_token": "<unk>",
    }
    truncation = {
        "max_length": 3,
        "strategy": "LongestFirst",
        "stride": 0,
        "direction": "Right",
    }
    file: Json = pipeline(rng, is_byte_level) | {
        "model": some(rng, 0.3, {"ignore_merges": True, "unk_token": "<unk>"}),
        "added_tokens": [
            token(rng, content) | {"id": number} for number, content in numbered()
        ],
        "post_processor": rng.choice(
            [None, start, BYTE_LEVEL if is_byte_level else start]
        ),
    }
    file |= some(rng, 0.1, {"padding": padding, "truncation": truncation})
    switches = [
        "add_bos_token",
        "add_eos_token",
        "add_prefix_space",
        "legacy",
        "clean_up_tokenization_spaces",
    ]
    listed = [
        {"name": "tool_use", "template": "t"},
        {"name": rng.choice(["default", "default", "rag"]), "template": template("1")},
    ]
    settings = some(rng, 0.4, {switch: rng.random() < 0.6 for switch in switches})
    settings |= some(
        rng, 0.4, {field: named({"__type": "AddedToken"}) for field in NAMES}
    )
    settings |= some(
        rng,
        0.85,
        {
            "tokenizer_class": rng.choice(CLASSES),
            "chat_template": rng.choice([template("2")] * 3 + [listed]),
        },
    )
    settings |= some(
        rng,
        0.5,
        {
            "added_tokens_decoder": {
                number: token(rng, content) for number, content in numbered()
            }
        },
    )
    extra = rng.choice([[], {}, [name()], {"image_token": name()}])
    settings |= some(
        rng,
        0.3,
        {"additional_special_tokens": [name(), name()], "extra_special_tokens": extra},
    )
    rare = {
        "split_special_tokens": True,
        "trust_remote_code": True,
        "model_specific_special_tokens": {"image_token": name()},
    }
    settings |= some(rng, 0.07, rare)
    older = some(rng, 0.3, {field: named({}) for field in NAMES})
    older |= some(
        rng,
        0.25,
        {
            "additional_special_tokens": [name()],
            "extra_special_tokens": rng.choice([[name()], {"image_token": name()}]),
        },
    )
    config = {"model_type": rng.choice(["llama", "llama", "qwen2", "qwen3"])} | some(
        rng, 0.1, {"tokenizer_class": rng.choice(CLASSES[:7])}
    )
    templates = [
        "chat_template.jinja",
        "additional_chat_templates/default.jinja",
        "additional_chat_templates/rag.jinja",
    ]
    return (
        {"tokenizer.json": file}
        | some(rng, 0.95, {"config.json": config, "tokenizer_config.json": settings})
        | some(
            rng,
            0.4,
            {
                "special_tokens_map.json": older,
                "added_tokens.json": {
                    content: number for number, content in numbered()
                },
            },
        )
        | some(
            rng,
            0.08,
            {path: template(str(number)) for number, path in enumerate(templates, 3)},
        )
        | some(rng, 0.08, {"chat_template.json": {"chat_template": "j"}})
    )


def answers(files: Json, is_byte_level: bool, texts: list[str]) -> Json | None:
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "additional_chat_templates").mkdir()
        for name, content in files.items():
            if name == "tokenizer.json":
                content = content | {"model": MODELS[is_byte_level] | content["model"]}
            Path(scratch, name).write_text(
                content if isinstance(content, str) else json.dumps(content)
            )
        try:
            tokenizer: Any = AutoTokenizer.from_pretrained(scratch)
            tokenizer(" \u4e2d")
        except Exception:  # noqa: BLE001 - the tokenizers library raises nothing more specific
            return None
    try:
        messages = [{"role": "user", "content": texts[0]}]
        chat = tokenizer.apply_chat_template(messages, add_generation_prompt=True)[
            "input_ids"
        ]
    except ValueError:
        chat = None
    ids = [tokenizer(text)["input_ids"] for text in texts]
    return {
        "ids": ids,
        "decoded": [tokenizer.decode(each, skip_special_tokens=True) for each in ids],
        "chat": chat,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--count", type=int, default=70)
    parser.add_argument("output", type=Path)
    options = parser.parse_args()
    logging.set_verbosity_error()
    rng, lines = random.Random(options.seed), []
    for _ in range(options.count):
        is_byte_level = rng.random() < 0.5
        files = folder(rng, is_byte_level)
        texts = ["".join(rng.choices(PIECES, k=count)) for count in (2, 14, 14)]
        case = {
            "model": int(is_byte_level),
            "files": files,
            "texts": texts,
            "answers": answers(files, is_byte_level, texts),
        }
        lines.append(json.dumps(case, separators=(",", ":")))
    options.output.write_text(
        f'{{"models": {json.dumps(MODELS)}, "cases": [\n' + ",\n".join(lines) + "\n]}\n"
    )


if __name__ == "__main__":
    main()
