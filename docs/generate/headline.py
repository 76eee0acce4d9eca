"""Draws the README's picture: a batch-1 decode step of Llama-3-70B on several designs."""

from pathlib import Path

import matplotlib

import v7xsim
from v7xsim.metrics.record import TRIANGLE_P99_MS
from v7xsim.report.canvas import COLOURS, canvas

STRIPED = {"hardware.hbm.placement": "striped"}
DESIGNS = {
    "v7x as documented": {},
    "… INT4 weights": {"model.weight_dtype": "int4"},
    "… weights striped over 8 banks": STRIPED,
    "… striped and INT4": STRIPED | {"model.weight_dtype": "int4"},
    "v7x-target": {"hardware.preset": "v7x-target"},
    "8 × A100": {"hardware.preset": "a100"},
    "8 × H100": {"hardware.preset": "h100"},
}

steps = [v7xsim.step(v7xsim.load_scenario(None, changes)) for changes in DESIGNS.values()]
figure, (axes,) = canvas(height=3.2)
bars = axes.barh(list(DESIGNS), [step.time_ms for step in steps], color=COLOURS[5], label="simulated")
axes.barh(list(DESIGNS), [step.bound_ms for step in steps], color=COLOURS[0], label="of which, the physical bound")
axes.axvline(TRIANGLE_P99_MS, color=COLOURS[3], linestyle="--", label=f"claimed: {TRIANGLE_P99_MS} ms")
for bar, step in zip(bars, steps, strict=True):
    left_ms = max(step.time_ms, TRIANGLE_P99_MS) + 1.5
    axes.text(left_ms, bar.get_center()[1], f"{step.time_ms:.1f}", va="center")
axes.set(xlabel="ms a token: Llama-3-70B, batch 1, 1,024 tokens of context", xlim=(0, 1.1 * steps[0].time_ms))
axes.invert_yaxis()
axes.legend(loc="lower right")
with matplotlib.rc_context({"svg.hashsalt": "v7xsim"}):
    figure.savefig(Path(__file__).parents[1] / "images" / "headline.svg", metadata={"Date": None})
