"""A small config of each family whose layers are more than plain attention and an MLP."""

import json

from v7xsim.config.model import Model
from v7xsim.models.loading import load_model

HIDDEN, TOP_K, CHUNK = 2048, 12, 10
_BASE = {"hidden_size": HIDDEN, "num_hidden_layers": 4, "num_attention_heads": 8, "num_key_value_heads": 2}
_BASE |= {"head_dim": 64, "intermediate_size": 4096, "vocab_size": 2048, "max_position_embeddings": 65_536}
_INDEXER = {"index_n_heads": 4, "index_head_dim": 32, "index_topk": TOP_K}

CONFIGS = {
    "sparse": _BASE | _INDEXER | {
        "model_type": "glm_moe_dsa", "q_lora_rank": 128, "kv_lora_rank": 96, "qk_nope_head_dim": 48,
        "qk_rope_head_dim": 32, "v_head_dim": 64, "index_topk_pattern": "FFSF",
    },
    "chunked": _BASE | {"model_type": "llama4_text", "attention_chunk_size": CHUNK, "no_rope_layers": []},
    "compressed": _BASE | _INDEXER | {
        "model_type": "deepseek_v4", "compress_ratios": [0, 4, 128, 4, 0], "sliding_window": 8, "q_lora_rank": 128,
        "o_groups": 4, "o_lora_rank": 64, "head_dim": 256,
    },
    "linear": _BASE | {
        "model_type": "qwen3_5_text", "linear_num_value_heads": 4, "linear_num_key_heads": 2,
        "linear_key_head_dim": 16, "linear_value_head_dim": 32, "mamba_ssm_dtype": "float32",
    },
    "mamba": _BASE | {
        "model_type": "nemotron_h", "hybrid_override_pattern": "M*-M", "mamba_num_heads": 4, "mamba_head_dim": 32,
        "n_groups": 2, "ssm_state_size": 16,
    },
    "shared-kv": _BASE | {
        "model_type": "gemma4_text", "sliding_window_pattern": 2, "sliding_window": 8, "global_head_dim": 128,
        "num_kv_shared_layers": 2, "hidden_size_per_layer_input": 32, "vocab_size_per_layer_input": 2048,
    },
}  # fmt: skip


def saved(folder, table):
    """Overrides that name this config."""
    (folder / "config.json").write_text(json.dumps(table), encoding="utf-8")
    return {"model.config": str(folder)}


def load(folder, table, **options):
    return load_model(Model(config=saved(folder, table)["model.config"], **options))
