"""Fits the real chips' presets to the bundled measurements, and writes the values into their files."""

import re
import sys

import v7xsim
from v7xsim.config.hardware_files import preset_file
from v7xsim.config.presets import HARDWARE_DIR
from v7xsim.validation.compare import POINTS_DIR

# Round guesses, the same for every chip, so that a fit does not depend on the last one.
START = {
    "hbm.efficiency": 0.9,
    "tensorcore.gemm_efficiency": 0.75,
    "tensorcore.attention_efficiency": 0.5,
    "kernel.gemm_us": 4,
    "kernel.attention_us": 8,
    "kernel.vector_us": 2,
    "kernel.sequence_ns": 10,
    "kernel.unhidden": 0.1,
    "collectives.launch_us": 4,
    "collectives.ring_us": 4,
    "collectives.overlap": 0.1,
    "topology.link_efficiency": 0.75,
    "topology.link_latency_ns": 500,
    "collectives.handshakes": 4,
    "collectives.in_switch_efficiency": 0.9,
    "collectives.in_switch_us": 20,
    "cluster.latency_ns": 5000,
    "host.sequence_us": 10,
    "host.eager_launch_us": 10,
}
# Ironwood has too few measurements to fit, and borrows its predecessor's values.
BORROWERS = {"tpu-v6e": ["ironwood"]}

for name in sys.argv[1:] or ["a100", "h100", "tpu-v6e"]:
    keys = [key for key, source in preset_file(name)["origins"].items() if source["origin"] == "fitted"]
    start = v7xsim.load_scenario(None, {"hardware.preset": name} | {f"hardware.{key}": START[key] for key in keys})
    fit = v7xsim.calibrate(POINTS_DIR / f"{name}.csv", start, keys=keys)
    for path in (HARDWARE_DIR / f"{each}.toml" for each in [name, *BORROWERS.get(name, [])]):
        text = path.read_text(encoding="utf-8")
        for key, value in fit.values.items():
            text = re.sub(rf"^{re.escape(key)} = .*", f"{key} = {value:g}", text, flags=re.MULTILINE)
        path.write_text(text, encoding="utf-8")
    print(name, fit.values)
