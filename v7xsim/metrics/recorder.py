"""What the components did, and when: the source of Chrome traces and of the lessons."""

from typing import Any, NamedTuple


class Slice(NamedTuple):
    track: str
    name: str
    start_ps: int
    end_ps: int
    descriptor: int | None
    detail: dict[str, Any]


class Recorder:
    def __init__(self) -> None:
        self.slices: list[Slice] = []

    def add(
        self,
        track: str,
        name: str,
        start_ps: float,
        end_ps: float,
        descriptor: int | None = None,
        **detail: Any,
    ) -> None:
        self.slices.append(Slice(track, name, round(start_ps), round(end_ps), descriptor, detail))
