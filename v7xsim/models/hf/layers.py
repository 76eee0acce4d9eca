"""Builds a model's layers from its config, and counts its parameters."""

from collections import Counter
from dataclasses import replace

from v7xsim.models.hf.families import Family, decoder_of
from v7xsim.models.hf.keys import Keys
from v7xsim.models.hf.quantisation import stored_dtypes
from v7xsim.models.shape import Attention, Latent, LayerKind, Mlp, ModelShape

MAX_LAYERS = 1024
MAX_HEADS = 4096
MAX_EXPERTS = 4096
UNSTATED_CONTEXT = 131_072

_OPTIONAL_KEYS = (
    "num_key_value_heads",
    "head_dim",
    "max_position_embeddings",
    "tie_word_embeddings",
    "sliding_window",
    "num_local_experts",
    "quantization_config",
)


def shape_of(config: Keys, name: str, max_context: int | None, dtype_is_set: bool = False) -> ModelShape:
    """With `dtype_is_set` the scenario chooses the weights' dtype, so an unknown quantisation is no bar."""
    keys, family = decoder_of(config)
    for key in _OPTIONAL_KEYS:
        keys.refuse_misspelling(key)
    hidden = keys.count("hidden_size")
    layer_count = keys.count("num_hidden_layers", most=MAX_LAYERS)
    trained_context = keys.count("max_position_embeddings", UNSTATED_CONTEXT, most=10**9)
    context = max_context or trained_context

    attention = _attention(keys, hidden)
    window = keys.count("sliding_window", 0, least=0, most=10**9)
    local = replace(attention, window=window) if 0 < window < context else attention
    attentions = [local if is_local else attention for is_local in _local_layers(keys, layer_count)]
    layers = Counter(map(LayerKind, attentions, _mlps(keys, family, hidden, layer_count)))

    vocabulary = _vocabulary(keys, hidden)
    other = sum(_small_parameters(keys, family, hidden, kind) * count for kind, count in layers.items())
    other += hidden * (1 + family.norm_bias) + vocabulary * keys.flag("lm_head_bias")
    if family.spare_positions is not None:
        other += hidden * (trained_context + family.spare_positions)
    dtypes = stored_dtypes(keys, layer_count, lenient=dtype_is_set)
    return ModelShape(
        name=name,
        hidden=hidden,
        vocabulary=vocabulary,
        max_context=context,
        layers=tuple(layers.items()),
        tied_embeddings=keys.flag("tie_word_embeddings"),
        other_parameters=other,
        attention_dtype=dtypes.attention,
        mlp_dtype=dtypes.mlp,
        head_dtype=dtypes.head,
        arithmetic=dtypes.arithmetic,
    )


def _attention(keys: Keys, hidden: int) -> Attention:
    heads = keys.count("num_attention_heads", most=MAX_HEADS)
    if keys.get("kv_lora_rank") is not None:
        latent = Latent(
            query_rank=keys.count("q_lora_rank", 0, least=0),
            kv_rank=keys.count("kv_lora_rank"),
            rope_dim=keys.count("qk_rope_head_dim", least=0),
            value_dim=keys.count("v_head_dim"),
        )
        return Attention(heads, heads, keys.count("qk_nope_head_dim") + latent.rope_dim, latent=latent)
    kv_heads = keys.count("num_key_value_heads", heads)
    if heads % kv_heads:
        raise keys.error(f"num_key_value_heads ({kv_heads}) must divide num_attention_heads ({heads}).")
    if keys.get("head_dim") is None and hidden % heads:
        raise keys.error(f"{heads} heads do not divide hidden_size ({hidden}). Correct them, or add head_dim.")
    return Attention(heads, kv_heads, keys.count("head_dim", hidden // heads))


def _local_layers(keys: Keys, layer_count: int) -> list[bool]:
    """Whether each layer attends only within the sliding window."""
    if layer_types := keys.items("layer_types"):
        for layer_type in layer_types:
            if layer_type not in ("full_attention", "sliding_attention"):
                raise keys.error(
                    f"layers of type {layer_type!r:.40} cannot be modelled. "
                    "layer_types may hold full_attention and sliding_attention."
                )
        if len(layer_types) != layer_count:
            raise keys.error(
                f"layer_types lists {len(layer_types)} layers and num_hidden_layers is {layer_count}. Make them agree."
            )
        return [layer_type == "sliding_attention" for layer_type in layer_types]
    if keys.get("use_sliding_window") is not None and not keys.flag("use_sliding_window"):
        return [False] * layer_count
    if period := keys.count("sliding_window_pattern", 0):
        return [(layer + 1) % period != 0 for layer in range(layer_count)]
    first_local = keys.count("max_window_layers", 0, least=0)
    return [layer >= first_local for layer in range(layer_count)]


def _mlps(keys: Keys, family: Family, hidden: int, layer_count: int) -> list[Mlp]:
    def dense() -> Mlp:
        return Mlp(keys.count("intermediate_size", None if family.gated else 4 * hidden), family.gated)

    experts = keys.count("num_local_experts", 0, least=0, most=MAX_EXPERTS)
    if experts <= 1:
        if keys.count("num_experts_per_tok", 0, least=0) > 1 and keys.get("moe_intermediate_size") is None:
            raise keys.error("num_experts_per_tok is set, but there are no experts. Add num_local_experts.")
        return [dense()] * layer_count
    width = keys.count("moe_intermediate_size", 0) or dense().width
    shared_width = keys.count("shared_expert_intermediate_size", 0, least=0)
    shared_width = shared_width or width * keys.count("n_shared_experts", 0, least=0, most=MAX_EXPERTS)
    routed = Mlp(width, family.gated, experts, keys.count("num_experts_per_tok", most=experts), shared_width)

    # DeepSeek counts its period from layer 0 and Qwen from layer 1.
    first = keys.count("first_k_dense_replace", 0, least=0)
    period, step = keys.count("moe_layer_freq", 1), keys.count("decoder_sparse_step", 1)
    listed_dense = keys.items("mlp_only_layers")
    return [
        routed
        if layer >= first and layer % period == 0 and (layer + 1) % step == 0 and layer not in listed_dense
        else dense()
        for layer in range(layer_count)
    ]


def _vocabulary(keys: Keys, hidden: int) -> int:
    vocabulary = keys.count("vocab_size")
    width = keys.count("word_embed_proj_dim", hidden)
    if width == hidden:
        return vocabulary
    # OPT-350m projects to narrower embeddings and back: take the full-width table of the same size.
    return width * (vocabulary + 2 * hidden) // hidden


def _small_parameters(keys: Keys, family: Family, hidden: int, kind: LayerKind) -> int:
    """One layer's norms and biases."""
    attention, mlp = kind.attention, kind.mlp
    total = family.norms_per_layer * hidden * (1 + family.norm_bias)
    total += family.head_norms * 2 * attention.head_dim + family.attention_sinks * attention.heads
    total += family.router_bias * mlp.experts
    if attention.latent:
        total += attention.latent.query_rank + attention.latent.kv_rank
    elif keys.flag("attention_bias") or keys.flag("qkv_bias"):
        total += attention.head_dim * (attention.heads + 2 * attention.kv_heads)
        total += hidden * keys.flag("attention_bias")
    if keys.flag("mlp_bias"):
        total += max(mlp.experts, 1) * ((mlp.matrices - 1) * mlp.width + hidden)
    return total
