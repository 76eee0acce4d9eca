"""Recognises a trace by the names of its columns."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from v7xsim.config.workload import TimeUnit
from v7xsim.workload.traces.trace import LineError, ReadOptions

REQUIRED_ROLES = ("time", "prompt_tokens", "output_tokens")  # of every row, once the file has the column
ROLES = (*REQUIRED_ROLES, "priority", "tenant", "hash_ids")


class Format(NamedTuple):
    name: str
    columns: tuple[str, ...] = ()  # those that tell it apart
    time_unit: TimeUnit | None = None
    block_tokens: int = 512
    dated: bool = False


# The first whose columns are all present wins.
_FORMATS = (
    Format("azure-2025", ("TIMESTAMP", "NumImages", "ContextTokens", "GeneratedTokens"), dated=True),
    Format("azure", ("TIMESTAMP", "ContextTokens", "GeneratedTokens"), dated=True),
    Format("burstgpt", ("Timestamp", "Request tokens", "Response tokens"), "s"),
    Format("bailian", ("chat_id", "timestamp", "input_length", "output_length"), "s", block_tokens=16),
    Format("mooncake", ("timestamp", "input_length", "output_length"), "ms"),
    Format("vidur", ("num_prefill_tokens", "num_decode_tokens")),
    Format("llmservingsim", ("input_toks", "output_toks")),
    Format("plain", ("prompt_tokens", "output_tokens")),
)

_TIME_STEMS = (
    *("arrival", "arrivaltime", "arrivedat", "timestamp", "time"),
    *("receivedat", "createdat", "starttime", "datetime"),
)
_UNIT_WORDS: dict[str, TimeUnit] = {
    **dict.fromkeys(("s", "sec", "secs", "seconds"), "s"),
    **dict.fromkeys(("ms", "millis", "milliseconds"), "ms"),
    **dict.fromkeys(("us", "μs", "microseconds"), "us"),
    **dict.fromkeys(("ns", "nanoseconds"), "ns"),
}

# For each role, its names from the most telling to the least.
_NAMES: dict[str, tuple[str, ...]] = {
    "time": tuple(stem + unit for stem in _TIME_STEMS for unit in (*_UNIT_WORDS, "", "utc")),
    "prompt_tokens": (
        *("prompttokens", "contexttokens", "requesttokens", "inputlength", "numprefilltokens", "inputtoks"),
        *("inputtokens", "inputlen", "promptlen", "promptlength", "tokensin"),
    ),
    "output_tokens": (
        *("outputtokens", "generatedtokens", "responsetokens", "outputlength", "numdecodetokens"),
        *("outputtoks", "completiontokens", "outputlen", "tokensout"),
    ),
    "priority": ("priority",),
    "tenant": ("tenant", "tenantid"),
    "hash_ids": ("hashids",),
}


@dataclass(frozen=True)
class Layout:
    format: Format
    header: tuple[str, ...]
    places: dict[str, int]  # of each role that has a column
    time_unit: TimeUnit | None  # None when nothing states it

    def name_of(self, role: str) -> str:
        return self.header[self.places[role]].strip() if role in self.places else role


def folded(name: str) -> str:
    """A column's name without its case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", name.casefold())


def recognise(header: Sequence[str], line: int, options: ReadOptions) -> Layout | None:
    """None unless the header names both lengths."""
    names = [folded(name) for name in header]
    mapping = {role: name for role, name in options.columns or () if name}
    taken = {folded(name) for name in mapping.values()}
    places = {}
    for role in ROLES:
        wanted = [folded(mapping[role])] if role in mapping else [n for n in _NAMES[role] if n not in taken]
        if found := [names.index(name) for name in wanted if name in names]:
            places[role] = found[0]
    if "prompt_tokens" not in places or "output_tokens" not in places:
        return None
    if options.lengths_only:
        places = {role: places[role] for role in ("prompt_tokens", "output_tokens")}
    for place in places.values():
        if names.count(names[place]) > 1:
            raise LineError(line, f"two columns are named {header[place]!r:.40}. Rename or remove one.")
    known = next((f for f in _FORMATS if all(folded(name) in names for name in f.columns)), Format("custom"))
    unit = options.time_unit
    if "time" in places:
        name = header[places["time"]]
        unit = unit or _unit_in_name(name) or (known.time_unit if folded(name) == "timestamp" else None)
    return Layout(known, tuple(header), places, unit)


def check_mapping(layout: Layout, roles: Collection[str], line: int, options: ReadOptions) -> None:
    for role, name in options.columns or ():
        if name and role in roles and role not in layout.places and not options.lengths_only:
            raise LineError(line, f"workload.columns.{role} is {name!r}, but the columns are {_listed(layout.header)}.")


def unrecognised(header: Sequence[str], line: int) -> LineError:
    return LineError(
        line,
        f"found no columns of prompt and output tokens among {_listed(header)}. Name the columns arrival_s, "
        "prompt_tokens and output_tokens, or give their names in workload.columns.time, "
        "workload.columns.prompt_tokens and workload.columns.output_tokens.",
    )


def _listed(header: Sequence[str]) -> str:
    return ", ".join(f"{name.strip()!r:.40}" for name in header[:12]) + (", …" if len(header) > 12 else "")


def _unit_in_name(name: str) -> TimeUnit | None:
    bare = folded(name)
    if bare == "arrivedat":
        return "s"
    last_word = re.split(r"[\W_]+", name.casefold().strip(" )]"))[-1]
    # "timestamps" is a plural, and no unit.
    suffixes = [bare.removeprefix(stem) for stem in _TIME_STEMS if not name.strip().islower() or "_" in name]
    return next((_UNIT_WORDS[word] for word in (last_word, *suffixes) if word in _UNIT_WORDS), None)
