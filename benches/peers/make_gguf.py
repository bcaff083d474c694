"""usage: make_gguf.py HUB_NAME OUT.gguf

Writes a SmolLM2 or Granite MoE model as a bfloat16 GGUF that llama.cpp loads, so that
`llama-quantize` can make real quantised files from it for `cargo xtask bench llama`.
"""

import json
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from huggingface_hub import snapshot_download
from numpy.typing import NDArray

Config = dict[str, Any]
Named = tuple[str, NDArray[Any]]

NAMES = {
    "model.embed_tokens": "token_embd",
    "model.norm": "output_norm",
    "lm_head": "output",
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "ffn_norm",
    "self_attn.q_proj": "attn_q",
    "self_attn.k_proj": "attn_k",
    "self_attn.v_proj": "attn_v",
    "self_attn.o_proj": "attn_output",
    "mlp.gate_proj": "ffn_gate",
    "mlp.up_proj": "ffn_up",
    "mlp.down_proj": "ffn_down",
    "block_sparse_moe.router.layer": "ffn_gate_inp",
    "block_sparse_moe.output_linear": "ffn_down_exps",
}


def write_settings(out: gguf.GGUFWriter, config: Config) -> None:
    out.add_block_count(config["num_hidden_layers"])
    out.add_context_length(config["max_position_embeddings"])
    out.add_embedding_length(config["hidden_size"])
    out.add_feed_forward_length(config["intermediate_size"])
    out.add_head_count(config["num_attention_heads"])
    out.add_head_count_kv(config["num_key_value_heads"])
    out.add_layer_norm_rms_eps(config["rms_norm_eps"])
    out.add_rope_freq_base(config["rope_theta"])
    out.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])
    out.add_vocab_size(config["vocab_size"])
    out.add_file_type(gguf.LlamaFileType.MOSTLY_BF16)
    if config["model_type"] == "granitemoe":
        out.add_expert_count(config["num_local_experts"])
        out.add_expert_used_count(config["num_experts_per_tok"])
        out.add_attention_scale(config["attention_multiplier"])
        out.add_embedding_scale(config["embedding_multiplier"])
        out.add_residual_scale(config["residual_multiplier"])
        out.add_logit_scale(config["logits_scaling"])


def write_tokenizer(out: gguf.GGUFWriter, folder: Path, config: Config) -> None:
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    added = {token["id"]: token["content"] for token in tokenizer["added_tokens"]}
    text = {
        number: token for token, number in tokenizer["model"]["vocab"].items()
    } | added
    ids = range(config["vocab_size"])
    out.add_tokenizer_model("gpt2")
    out.add_tokenizer_pre(
        "refact" if config["model_type"] == "granitemoe" else "smollm"
    )
    out.add_token_list([text[number] for number in ids])
    out.add_token_types(
        [
            gguf.TokenType.CONTROL if number in added else gguf.TokenType.NORMAL
            for number in ids
        ]
    )
    out.add_token_merges(
        [
            merge if isinstance(merge, str) else " ".join(merge)
            for merge in tokenizer["model"]["merges"]
        ]
    )
    out.add_bos_token_id(config["bos_token_id"])
    out.add_eos_token_id(config["eos_token_id"])
    out.add_add_bos_token(False)
    out.add_chat_template(
        json.loads((folder / "tokenizer_config.json").read_text())["chat_template"]
    )


def stored(path: Path) -> Iterator[Named]:
    """Each tensor's name and its bfloat16 bits."""
    raw = np.memmap(path, mode="r")
    start = 8 + int(raw[:8].view("<u8")[0])
    for name, entry in sorted(json.loads(raw[8:start].tobytes()).items()):
        if name != "__metadata__":
            assert entry["dtype"] == "BF16", name
            yield (
                name,
                raw[start:][slice(*entry["data_offsets"])]
                .view("<u2")
                .reshape(entry["shape"]),
            )


def converted(name: str, tensor: NDArray[Any], config: Config) -> Iterable[Named]:
    """The GGUF names and tensors that one stored tensor becomes."""
    name, block = name.removesuffix(".weight"), ""
    if name.startswith("model.layers."):
        _, _, layer, name = name.split(".", 3)
        block = f"blk.{layer}."
    if name == "block_sparse_moe.input_linear":
        return zip(
            (f"{block}ffn_gate_exps", f"{block}ffn_up_exps"),
            np.split(tensor, 2, axis=1),
        )
    if name in ("self_attn.q_proj", "self_attn.k_proj"):
        # GGUF rotates adjacent pairs here, and transformers the two halves of a head.
        half = config["hidden_size"] // config["num_attention_heads"] // 2
        tensor = (
            tensor.reshape(-1, 2, half, tensor.shape[1])
            .swapaxes(1, 2)
            .reshape(tensor.shape)
        )
    return [(block + NAMES[name], tensor)]


def main(hub_name: str, target: str) -> None:
    files = [
        "config.json",
        "model.safetensors",
        "tokenizer.json",
        "tokenizer_config.json",
    ]
    folder = Path(snapshot_download(hub_name, allow_patterns=files))
    config = json.loads((folder / "config.json").read_text())
    out = gguf.GGUFWriter(target, config["model_type"])
    write_settings(out, config)
    write_tokenizer(out, folder, config)
    for key, bits in stored(folder / "model.safetensors"):
        for name, tensor in converted(key, bits, config):
            if tensor.ndim == 1 or name.endswith("ffn_gate_inp"):
                out.add_tensor(
                    f"{name}.weight", (tensor.astype("<u4") << 16).view("<f4")
                )
            else:
                out.add_tensor(
                    f"{name}.weight",
                    np.ascontiguousarray(tensor).view(np.uint8),
                    raw_dtype=gguf.GGMLQuantizationType.BF16,
                )
    out.write_header_to_file()
    out.write_kv_data_to_file()
    out.write_tensors_to_file()
    out.close()


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2])
