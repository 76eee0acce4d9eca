"""What each architecture fixes in its code, and so leaves out of its configs."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from v7xsim.models.hf.keys import Keys


@dataclass(frozen=True)
class Family:
    defaults: Mapping[str, Any] = field(default_factory=dict)
    gated: bool = True
    norms_per_layer: int = 2
    norm_bias: bool = False
    head_norms: bool = False  # queries and keys are normalised head by head
    attention_sinks: bool = False
    router_bias: bool = False
    spare_positions: int | None = None  # rows of a learned position table past the context; None if rotary


_QWEN = {"use_sliding_window": False, "max_window_layers": 28}
_GEMMA = {"tie_word_embeddings": True, "head_dim": 256, "max_position_embeddings": 8192}
_GEMMA2 = _GEMMA | {"vocab_size": 256_000, "num_attention_heads": 8, "num_key_value_heads": 4}
_BIASED = {"attention_bias": True, "mlp_bias": True}
_GPT = Family(_BIASED, gated=False, norm_bias=True)

FAMILIES: dict[str, Family] = {
    "llama": Family(),
    "mistral": Family(),
    "mixtral": Family({"num_local_experts": 8, "num_experts_per_tok": 2}),
    "phi3": Family(),
    "phimoe": Family({"num_local_experts": 16, "num_experts_per_tok": 2}, norm_bias=True),
    "qwen2": Family(_QWEN | {"qkv_bias": True}),
    "qwen2_moe": Family(_QWEN | {"qkv_bias": True}),
    "qwen3": Family(_QWEN | {"head_dim": 128}, head_norms=True),
    "qwen3_moe": Family(_QWEN, head_norms=True),
    "gemma": Family(_GEMMA | {"vocab_size": 256_000}),
    "gemma2": Family(_GEMMA2 | {"sliding_window": 4096, "sliding_window_pattern": 2}, norms_per_layer=4),
    "gemma3": Family(
        _GEMMA2
        | {"vocab_size": 262_208, "max_position_embeddings": 131_072}
        | {"sliding_window": 4096, "sliding_window_pattern": 6},
        norms_per_layer=4,
        head_norms=True,
    ),
    "deepseek": Family(),
    "deepseek_v2": Family(),
    "deepseek_v3": Family(),
    "gpt_oss": Family(_BIASED | {"head_dim": 64, "sliding_window_pattern": 2}, attention_sinks=True, router_bias=True),
    "gpt2": replace(
        _GPT,
        defaults=_BIASED | {"tie_word_embeddings": True, "max_position_embeddings": 1024},
        spare_positions=0,
    ),
    "opt": replace(
        _GPT,
        defaults=_BIASED | {"tie_word_embeddings": True, "max_position_embeddings": 2048},
        spare_positions=2,
    ),
    "gpt_neox": _GPT,
}

# The same decoder under another name.
_ALIASES = {"kimi_k2": "deepseek_v3", "ministral": "mistral", "qwen2_vl": "qwen2", "qwen2_5_vl": "qwen2"}

# A key that starts with one of these belongs to a design that a list of attention layers cannot express.
_UNMODELLABLE = {
    "state-space or recurrent layers": ("mamba", "ssm_", "state_size", "d_state", "conv_kernel", "lru_width"),
    "linear attention": ("linear_num_", "linear_attn"),
    "an encoder and a decoder": ("is_encoder_decoder", "add_cross_attention"),
    "cross-attention layers": ("cross_attention_layers",),
    "chunked attention": ("attention_chunk_size",),
    "sparse attention": ("index_topk", "blocksparse_"),
    "a different shape in every layer": ("block_configs",),
}


def decoder_of(config: Keys) -> tuple[Keys, Family]:
    """The language model's keys with its family's defaults. A vision tower is left out."""
    keys = config
    if (nested := config.inner("text_config")).table:
        inherited = ("model_type", "vocab_size", "tie_word_embeddings", "torch_dtype", "quantization_config")
        outer = {key: config.get(key) for key in inherited if config.get(key) is not None}
        keys = replace(nested, table=outer | {k: v for k, v in nested.table.items() if v is not None})
    keys.refuse_misspelling("model_type")
    name = keys.text("model_type") or next(map(str, keys.items("architectures")), "llama")
    for design, prefixes in _UNMODELLABLE.items():
        for key, value in keys.table.items():
            if value and key.startswith(prefixes):
                raise keys.error(f"{name:.60} has {design} ({key:.60}), which cannot be modelled. {_offer()}")
    known = {_bare(other): other for other in (*FAMILIES, *_ALIASES)}
    if _bare(name) not in known:
        raise keys.error(f"the architecture {name!r:.60} cannot be modelled. {_offer()}")
    name = known[_bare(name)]
    family = FAMILIES[_ALIASES.get(name, name)]
    return keys.with_defaults(family.defaults), family


def _bare(name: str) -> str:
    """The part that a `model_type` and its class's name share."""
    return re.sub(r"(forcausallm|forconditionalgeneration|lmheadmodel|_text)$|[_-]", "", name.lower())


def _offer() -> str:
    return f"These decoder-only families can: {', '.join(FAMILIES)}."
