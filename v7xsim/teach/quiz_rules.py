"""What a quiz's sheet prints above its problems: every figure and every rule that an answer or a bar needs."""

from v7xsim.config.hardware import Hardware
from v7xsim.counts import counted
from v7xsim.hardware.dispatch.arbiter import pair_count
from v7xsim.hardware.hbm.address import REGION_IDS
from v7xsim.teach.record import joined, spans

# A link of this rate sends any packet in less than the simulator's picosecond, so the sheet can leave the bytes out.
INSTANT_LINK_GB_S = 1e6


def node_facts(hardware: Hardware) -> list[str]:
    car = hardware.car
    regions = "; ".join(
        f"0x{REGION_IDS[name]:02x} {name}: {spans(list(region.banks))}" for name, region in hardware.hbm.regions
    )
    conservative = (
        f"Above {car.conservative_above_c:g} °C, conservative mode overrides software and sets the offset to "
        f"{counted(car.conservative_offset_cycles, 'cycle')}."
        if car.conservative_mode
        else "Conservative mode, which lengthens the offset of hot chips, is off."
    )
    return [
        "The host sends descriptors to the CAR (Central Arbitration Ring), which passes them to the chips' MXUs. A "
        "descriptor is an instruction with an address to read (src) and an address to write (dst).",
        "An address has 64 bits. From the top: 8 of region, 3 of bank and 53 of address offset, which names a "
        f"byte in the bank. A bank holds {hardware.hbm.bank_capacity_gb:g} GB.",
        f"Regions and their banks: {regions}. Where a problem names only a bank, the region is activations.",
        f"PCIe takes {hardware.host.latency_ns:g} ns each way. Validation takes {car.validate_ns:g} ns for a whole "
        f"batch. The ring has {counted(pair_count(hardware), 'hop')} of {car.hop_ns:g} ns. An MXU cycle is "
        f"{1000 / hardware.mxu.clock_mhz:g} ns, and an instruction takes "
        f"{counted(hardware.mxu.instruction_cycles, 'cycle')}.",
        f"The best timing offset is {counted(car.cool_offset_cycles, 'cycle')} up to {car.cool_c:g} °C and "
        f"{car.hot_offset_cycles} from {car.hot_c:g} °C. In between it rises linearly, and is rounded to the nearest "
        f"cycle. Software that queries the offset uses the best one; otherwise it uses the one for {car.cool_c:g} °C. "
        f"A shorter offset than the best costs a stall of {counted(car.miss_stall_cycles, 'cycle')}. {conservative}",
        f"A chip draws {hardware.power.idle_w:g} W at rest, and {car.descriptor_power_w:g} W is set aside for each "
        "descriptor admitted from a batch.",
        f"Unless a problem says otherwise, the chips are at {car.cool_c:g} °C, software "
        f"{'queries' if car.track_temperature else 'does not query'} the offset, the budget is "
        f"{car.power_budget_w:g} W and the packing rule is {car.packing_rule}.",
    ]


def protocol_rules(hardware: Hardware) -> list[str]:
    """Each rule starts with its name and a colon, which a page sets in bold."""
    car = hardware.car
    banks = joined([str(bank) for bank in hardware.hbm.regions.activations.banks])
    slot = f" It starts at most one batch every {car.ring_slot_ns:g} ns." if car.ring_slot_ns > car.validate_ns else ""
    return [
        f"Request: {_request_rule(hardware)}",
        "Validate: The CAR validates one batch at a time, in the order in which they were sent, and the others wait."
        f"{slot} It checks each descriptor in turn, and rejects it at the first of three checks that fails. Address: "
        "in both src and dst, the bank belongs to the region and the address offset lies inside the bank. Bank: src "
        "and dst are in different banks. Power: the power at rest, plus that set aside for this descriptor and for "
        "those already admitted from its batch, does not exceed the budget.",
        "Packing: A descriptor that passes the checks collides if an earlier one of its batch also passed and writes "
        "the same bank. The reorder rule accepts all that pass, and each one that collides makes the batch's "
        "validation one cycle longer. The strict rule rejects the whole batch if any descriptor collides or fails a "
        "check, and so collisions never lengthen its validation.",
        "Retry: A rejection crosses PCIe back to the host when the validation ends. The host gives up on an illegal "
        "address. It resends all the remaining rejected descriptors at once, each as a batch of its own: first those "
        "that failed a check, then the rest, each group in order of number. After a failed bank check it first moves "
        f"dst to the first of banks {banks} that is not src's.",
        "Dispatch: When the validation ends, the accepted descriptors go once around the ring together. Several "
        "batches can be on the ring at once. The timing offset counts from the end of the last hop.",
        "Execute: Descriptors execute one at a time, in order of number. After its dispatch, each waits until all "
        "earlier ones have finished or been given up, and then for whatever is left of its offset. Then comes the "
        "stall, if there is one, and then the instruction.",
        "Done: When the descriptor with the highest number has executed, a reply crosses PCIe back to the host.",
    ]


def _request_rule(hardware: Hardware) -> str:
    host = hardware.host
    rule = "The host sends a problem's descriptors over PCIe as one batch, in one packet"
    if host.issue_ns:
        rule += (
            f". From time 0, it first takes {host.issue_ns:g} ns to write each descriptor; a retry needs no writing."
        )
    else:
        rule += ", at time 0."
    if host.bandwidth_gb_s >= INSTANT_LINK_GB_S:
        return f"{rule} Any number of packets can cross at once."
    return (
        f"{rule} Before it crosses, a packet from the host occupies the link for its {host.packet_overhead_bytes} "
        f"bytes plus {host.descriptor_bytes} bytes per descriptor, at {host.bandwidth_gb_s:g} bytes per ns, and the "
        "next packet waits for the link. Replies do not occupy it."
    )
