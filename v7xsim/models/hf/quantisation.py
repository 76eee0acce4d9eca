"""The dtypes in which a checkpoint stores its matrices."""

import fnmatch
import re
from collections.abc import Callable
from typing import NamedTuple

from v7xsim.errors import InputError
from v7xsim.models.hf.keys import Keys

MAX_PATTERNS = 1024

_REMEDY = "Set model.weight_dtype to the nearest of fp8, int8, int4 and int2."
_EXCLUSION_KEYS = (
    "modules_to_not_convert",
    "ignore",
    "ignored_layers",
    "exclude_modules",
    "llm_int8_skip_modules",
)
# The methods that leave the width to another key.
_METHODS_WITH_BITS = ("", "gptq", "gptq_marlin", "awq", "awq_marlin", "marlin", "auto-round", "hqq")
_DTYPE_IN_NAME = {
    "mxfp4": "mxfp4",
    "fp4": "nvfp4",
    "int4": "int4",
    "w4a": "int4",
    "fp8": "fp8",
    "int8": "int8",
    "eetq": "int8",
}


class Dtypes(NamedTuple):
    attention: str
    mlp: str
    head: str
    arithmetic: tuple[tuple[str, str], ...] = ()


def stored_dtypes(keys: Keys, layer_count: int, lenient: bool) -> Dtypes:
    """A group of matrices takes the dtype that most of its layers have."""
    # Engines serve a float32 checkpoint in 16 bits.
    plain = "fp16" if keys.text("torch_dtype").removeprefix("torch.") in ("float16", "fp16", "half") else "bf16"
    config = keys.inner("quantization_config")
    if not config.table:
        return Dtypes(plain, plain, plain)
    try:
        quantised = _quantised_dtype(config)
    except InputError:
        if lenient:
            return Dtypes(plain, plain, plain)
        raise
    is_excluded = _exclusions(config)

    def dtype_of(module: str) -> str:
        excluded = sum(is_excluded(f"model.layers.{layer}.{module}") for layer in range(layer_count))
        return plain if 2 * excluded > layer_count else quantised

    has_experts = keys.count("num_local_experts", 0, least=0) > 1
    return Dtypes(
        attention=dtype_of("self_attn.q_proj"),
        mlp=dtype_of("mlp.experts.0.down_proj" if has_experts else "mlp.down_proj"),
        head=quantised if config.flag("lm_head") else plain,
        arithmetic=((quantised, quantised if _quantises_activations(config) else "bf16"),),
    )


def _quantises_activations(config: Keys) -> bool:
    if (groups := config.inner("config_groups")).table:
        return all(groups.inner(name).get("input_activations") for name in groups.table)
    name = config.text("quant_method") + config.text("quant_algo")
    return config.flag("load_in_8bit") or ("a16" not in name and any(part in name for part in ("fp8", "nvfp4", "int8")))


def _quantised_dtype(config: Keys) -> str:
    method = config.text("quant_method")
    if config.flag("load_in_4bit") or config.flag("load_in_8bit"):
        return "int4" if config.flag("load_in_4bit") else "int8"
    for part, dtype in _DTYPE_IN_NAME.items():
        if part in method + config.text("quant_algo"):
            return dtype
    groups = config.inner("config_groups")
    if groups.table:
        weights = [groups.inner(name).inner("weights") for name in groups.table]
        dtypes = {_of_width(group, group.count("num_bits"), group.text("type")) for group in weights}
        if len(dtypes) > 1:
            raise config.error(f"config_groups mixes {' and '.join(sorted(dtypes))}. {_REMEDY}")
        return dtypes.pop()
    bits = config.count("bits", 0) or config.count("w_bit", 0) or config.count("nbits", 0)
    if method not in _METHODS_WITH_BITS or not bits:
        raise config.error(f"the width of weights under the method {method!r:.40} is not known. {_REMEDY}")
    return _of_width(config, bits, "int")


def _of_width(config: Keys, bits: int, number_type: str) -> str:
    if bits not in (2, 4, 8):
        raise config.error(f"{bits}-bit weights cannot be modelled. {_REMEDY}")
    if (bits, number_type) == (4, "float"):
        return "mxfp4" if config.count("group_size", 16) == 32 else "nvfp4"
    return "fp8" if (bits, number_type) == (8, "float") else f"int{bits}"


def _exclusions(config: Keys) -> Callable[[str], bool]:
    """Whether a module stays unquantised. Entries are parts of its path, globs, or `re:` and a regex."""
    entries = {str(entry) for key in _EXCLUSION_KEYS for entry in config.items(key)}
    wild = sorted(entry for entry in entries if entry.startswith("re:") or "*" in entry)
    if len(wild) > MAX_PATTERNS:
        raise config.error(f"at most {MAX_PATTERNS} patterns may exclude modules. Merge some.")
    try:
        patterns = [
            re.compile(entry[3:] if entry.startswith("re:") else fnmatch.translate(f"*{entry}")) for entry in wild
        ]
    except (re.error, RecursionError, OverflowError) as error:
        raise config.error(f"a pattern of excluded modules is not valid ({error}). Correct it.") from None

    def is_excluded(module: str) -> bool:
        parts = module.split(".")
        for end in range(1, len(parts) + 1):
            if any(".".join(parts[start:end]) in entries for start in range(end)):
                return True
        # A pattern may name the module or the block that holds it.
        holders = (module, ".".join(parts[:4]), ".".join(parts[:5]))
        return any(pattern.match(holder) for pattern in patterns for holder in holders)

    return is_excluded
