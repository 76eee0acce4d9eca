"""Layer 1, hardware health: temperature, power, ECC and the links."""

from collections.abc import Iterator
from typing import Any

from v7xsim.explain.diagnose.readings import REPAIR, Readings, Remedy, Sign, ratio

HOT_C = 90.0
POWER_DEVIATION = 0.05
# The write-up gives no range for these two. Ten times standard HBM3's rate, and enough errors to rule out chance.
ERRORS_PER_BIT, FEWEST_ERRORS = 1e-14, 10
LINK_LOSS = 0.01
STRAGGLER_WAIT = 0.005  # of the steps' time
# Leakage that the power model did not expect. Too little for the alarm, but enough to say why offsets are missed.
_UNEXPECTED_POWER = 0.01
# Sampled power misses short peaks, so a chip may be this much warmer than it suggests.
_UNEXPECTED_RISE = 1.15

_NO_STRAGGLERS: dict[str, Any] = {"hardware.stragglers": []}
_CALIBRATE: Remedy = ("Calibrate the link when it fails.", {"hardware.bringup.calibrate_links": True})
_ALARM: Remedy = ("Turn the power model's alarm on, to replace the part in time.", {"hardware.power.alarm": True})


def summary(readings: Readings) -> str:
    hotter_c = max((each.hotter_c for each in readings.stragglers), default=0.0)
    return (
        f"sensor {readings.sensor_c + hotter_c:.0f} °C (limit {HOT_C:.0f}); power {readings.power_deviation:.1%} off "
        f"its prediction ({POWER_DEVIATION:.0%}); {_ecc_errors(readings):,.0f} ECC errors; "
        f"worst link loses {readings.link_loss:.0%} ({LINK_LOSS:.0%})"
    )


def signs(readings: Readings) -> Iterator[Sign]:
    for check in (_links, _stragglers, _power, _heat, _ecc):
        yield from check(readings)


def sensor_reads_low(readings: Readings) -> bool:
    """The chip leaks like a hotter one, and wants a hotter one's offset."""
    return readings.power_deviation > _UNEXPECTED_POWER and readings.counters["offset_misses"] > 0


def regulator_fails(readings: Readings) -> bool:
    return readings.power_deviation > POWER_DEVIATION and not sensor_reads_low(readings)


def _links(readings: Readings) -> Iterator[Sign]:
    replace: Remedy = ("Replace the link.", REPAIR | _NO_STRAGGLERS)
    link = "The link between {} and {}".format(*readings.worst_link) if readings.worst_link else "A link"
    if readings.counters["CAR_LINK_DOWN"]:
        remedies = [replace] if readings.link_loss == 1 else [_CALIBRATE, replace]
        yield Sign(
            "link-down", "An optical link went down", f"{readings.count('CAR_LINK_DOWN')}. {readings.outage}", remedies
        )
    elif readings.link_loss > LINK_LOSS:
        yield Sign(
            "link-errors",
            f"{link} loses bandwidth, to errors or a lower rate",
            f"The worst link lost {readings.link_loss:.1%} of its rate; the limit is {LINK_LOSS:.0%}.",
            [_CALIBRATE, replace],
        )


def _stragglers(readings: Readings) -> Iterator[Sign]:
    for each in readings.stragglers:
        if (share := ratio(each.waited_s, readings.step_s)) > STRAGGLER_WAIT:
            evidence = f"Its group waited for it for {share:.1%} of the steps' time, mostly on bank {each.bank}."
            if each.bank_rate < 1:
                code, cause, remedy = "bank-slow", f"Bank {each.bank} of chip {each.chip} is slow", "Replace it."
                evidence += f" That bank had {each.bank_rate:.0%} of its usual rate."
            else:
                code, cause, remedy = "hot-chip", f"Chip {each.chip} runs hot", "Repair its cooling."
                evidence += f" Its sensor read {each.hotter_c:.0f} °C above the others."
            yield Sign(code, f"{cause}, and its group waits for it", evidence, [(remedy, REPAIR | _NO_STRAGGLERS)])


def _power(readings: Readings) -> Iterator[Sign]:
    strayed = f"Power strayed {readings.power_deviation:.2%} from its prediction"
    if sensor_reads_low(readings):
        yield Sign(
            "sensor-drift",
            "The temperature sensor has drifted, and reads low",
            f"{strayed}, as a hotter chip's would, and {readings.count('offset_misses')} while the sensor never "
            f"read above {readings.sensor_c:.0f} °C.",
            [("Replace the sensor.", REPAIR)],
        )
    elif regulator_fails(readings):
        stalled = readings.counters["watchdog_timeouts"] > 0
        yield Sign(
            "regulator",
            "A voltage regulator is failing" + ("" if stalled else ", or the temperature sensor reads low"),
            f"{strayed}; the limit is {POWER_DEVIATION:.0%}. {readings.outage}",
            [_ALARM, ("Replace the part.", REPAIR)],
        )


def _heat(readings: Readings) -> Iterator[Sign]:
    if readings.sensor_c <= HOT_C:
        return
    rise_c = readings.resistance_c_per_w * readings.peak_power_w
    evidence = (
        f"The temperature reached {readings.sensor_c:.0f} °C; the limit is {HOT_C:.0f} °C. With working cooling, "
        f"{readings.peak_power_w:.0f} W would give {readings.coolant_c + rise_c:.0f} °C. "
        f"{readings.per('conservative_descriptors', 'descriptors'):.0%} of descriptors ran in conservative mode."
    )
    if readings.sensor_c > readings.coolant_c + _UNEXPECTED_RISE * rise_c:
        yield Sign("fan-failure", "The chips overheat: a fan has failed", evidence, [("Repair the fan.", REPAIR)])
    else:
        cooling = {"hardware.thermal.resistance_c_per_w": 0.12, "hardware.thermal.coolant_c": 35}
        best_cooling = {"hardware.thermal.resistance_c_per_w": 0.06, "hardware.thermal.coolant_c": 20}
        remedies = [("Restore the usual cooling.", cooling), ("Cool the chips better.", best_cooling)]
        yield Sign("overheating", "The chips overheat: there is too little cooling for this load", evidence, remedies)


def _ecc(readings: Readings) -> Iterator[Sign]:
    errors, bits = _ecc_errors(readings), 8 * readings.counters["HBM3E_COUNTER_TOTAL_BYTES"]
    if bits and errors >= max(FEWEST_ERRORS, ERRORS_PER_BIT * bits):
        yield Sign(
            "hbm-errors",
            "The HBM's ECC error rate is out of range",
            f"{errors:,.0f} errors, or {errors / bits:.1g} a bit; the limit is {ERRORS_PER_BIT:g}. "
            f"{readings.count('ecc_retries')}, and {readings.count('ecc_safe_values')}.",
            [("Replace the stack.", REPAIR | {"hardware.hbm.error_rate_per_bit": 1e-15})],
        )


def _ecc_errors(readings: Readings) -> float:
    return sum(readings.counters[name] for name in ("ecc_corrected", "ecc_retries", "ecc_safe_values"))
