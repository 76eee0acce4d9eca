"""A student who solves a quiz from its printed sheet. It imports nothing from the simulator.

Each step first quotes the rule that it applies, and fails if the sheet does not print that rule.
"""

import re
from collections import deque


class Student:
    def __init__(self, sheet):
        self.sheet = " ".join(sheet.split())
        regions = re.findall(r"0x(\w+) (\w+): ([\d–, ]+)", self.sheet)
        self.regions = {int(number, 16): (name, _banks(banks)) for number, name, banks in regions}
        self.knows("Where a problem names only a bank, the region is activations")
        self.activations = next(number for number, (name, _) in self.regions.items() if name == "activations")
        self.pcie, self.check, hops, hop, self.cycle, cycles = self.read(
            "PCIe takes # ns each way. Validation takes # ns for a whole batch. The ring has # hops? of # ns. "
            "An MXU cycle is # ns, and an instruction takes # cycles?"
        )
        self.ring, self.instruction = hops * hop, cycles * self.cycle

    def read(self, pattern, otherwise=None):
        found = re.search(pattern.replace("#", r"([\d,]*\.?\d+)"), self.sheet)
        assert found or otherwise, f"The sheet does not say: {pattern}"
        return [float(each.replace(",", "")) for each in found.groups()] if found else otherwise

    def knows(self, *rules):
        for rule in rules:
            assert rule in self.sheet, f"The sheet does not say: {rule}"

    def decode(self, word):
        self.knows("From the top: 8 of region, 3 of bank and 53 of address offset")
        return word >> 56, word >> 53 & 7, word % 2**53

    def between(self, src_bank, dst_bank):
        return (self.activations, int(src_bank), 0), (self.activations, int(dst_bank), 0)

    def verdicts(self, batch, budget_w, rule):
        """Returns each descriptor's verdict, and how long the validation takes."""
        self.knows(
            "rejects it at the first of three checks that fails",
            "Address: in both src and dst, the bank belongs to the region and the address offset lies inside the bank",
            "Bank: src and dst are in different banks",
            "for this descriptor and for those already admitted from its batch, does not exceed the budget",
        )
        (bank_gb,), (idle_w, each_w) = self.read("A bank holds # GB"), self.read("draws # W at rest, and # W is set")
        verdicts, written = {}, []
        for number, (src, dst) in batch.items():
            if any(bank not in self.regions[region][1] or at >= bank_gb * 1e9 for region, bank, at in (src, dst)):
                verdicts[number] = "address"
            elif src[1] == dst[1]:
                verdicts[number] = "bank"
            elif idle_w + (len(written) + 1) * each_w > budget_w:
                verdicts[number] = "power"
            else:
                verdicts[number] = "accepted"
                written.append(dst[1])
        self.knows("collides if an earlier one of its batch also passed and writes the same bank")
        collisions = len(written) - len(set(written))
        if rule == "reorder":
            self.knows("accepts all that pass, and each one that collides makes the batch's validation one cycle")
            return verdicts, self.check + collisions * self.cycle
        self.knows("The strict rule rejects the whole batch if any descriptor collides or fails a check")
        if collisions or len(written) < len(batch):
            verdicts = {number: "batch" if each == "accepted" else each for number, each in verdicts.items()}
        return verdicts, self.check

    def offset_and_stall(self, celsius, queries):
        cool, cool_c, hot, hot_c = self.read("offset is # cycles? up to # °C and # from # °C. In between it rises lin")
        best = round(cool + (hot - cool) * min(max((celsius - cool_c) / (hot_c - cool_c), 0), 1))
        self.knows("Software that queries the offset uses the best one; otherwise it uses the one for")
        above_c, safe = self.read("Above # °C, conservative mode .*? to # cycle", otherwise=[float("inf"), 0])
        offset = safe if celsius > above_c else best if queries else cool
        (stall,) = self.read("A shorter offset than the best costs a stall of # cycle")
        return offset * self.cycle, stall * self.cycle if offset < best else 0

    def draw(self, descriptors, budget_w=None, rule=None, celsius=None, queries=None):
        """Returns the first verdicts, and for each descriptor its bars as (name, start, end)."""
        usual_c, usual_w = self.read("otherwise, the chips are at # °C, .*? the budget is # W")
        rule = rule or re.search(r"the packing rule is (\w+)", self.sheet)[1]
        queries = "software queries the offset," in self.sheet if queries is None else queries
        bars = {number: [] for number in range(len(descriptors))}
        first_verdicts, dispatched, given_up = self._validate_all(descriptors, budget_w or usual_w, rule, bars)
        offset, stall = self.offset_and_stall(celsius or usual_c, queries)
        self.knows(
            "Descriptors execute one at a time, in order of number",
            "waits until all earlier ones have finished or been given up, and then for whatever is left of its offset",
            "The timing offset counts from the end of the last hop",
            "Then comes the stall, if there is one, and then the instruction",
            "When the descriptor with the highest number has executed, a reply crosses PCIe",
        )
        free = 0
        for number, row in bars.items():
            if number in given_up:
                free = max(free, given_up[number])
                continue
            ready = max(free, dispatched[number])
            due = max(ready, dispatched[number] + offset)
            free = due + stall + self.instruction
            row += [("for its turn", dispatched[number], ready), ("offset", ready, due), ("stall", due, due + stall)]
            row.append(("execute", due + stall, free))
            if number == len(descriptors) - 1:
                row.append(("done", free, free + self.pcie))
        return first_verdicts, [[bar for bar in row if bar[2] - bar[1] > 1e-6] for row in bars.values()]

    def _validate_all(self, descriptors, budget_w, rule, bars):
        self.knows("as one batch, in one packet", "validates one batch at a time, in the order in which they were sent")
        (writing,) = self.read("takes # ns to write each descriptor; a retry needs no writing", otherwise=[0])
        (slot,) = self.read("at most one batch every # ns", otherwise=[0])
        packets = deque([(dict(enumerate(descriptors)), writing * len(descriptors))])
        first_verdicts, dispatched, given_up, link_free, validator_free = None, {}, {}, 0, 0
        while packets:
            batch, sent = packets.popleft()
            leaves = max(sent, link_free)
            link_free = leaves + self._time_on_the_link(len(batch))
            arrives = link_free + self.pcie
            verdicts, length = self.verdicts(batch, budget_w, rule)
            first_verdicts = first_verdicts or verdicts
            starts = max(arrives, validator_free)
            ends, validator_free = starts + length, starts + max(length, slot)
            self.knows(
                "the accepted descriptors go once around the ring together",
                "A rejection crosses PCIe back to the host when the validation ends",
                "The host gives up on an illegal address",
                "at once, each as a batch of its own: first those that failed a check, then the rest",
            )
            for number, verdict in sorted(verdicts.items(), key=lambda item: item[1] == "batch"):
                bars[number] += [("for PCIe", sent, leaves), ("request", leaves, arrives)]
                bars[number] += [("for validator", arrives, starts), ("validate", starts, ends)]
                if verdict == "accepted":
                    dispatched[number] = ends + self.ring
                    bars[number].append(("dispatch", ends, ends + self.ring))
                elif verdict == "address":
                    given_up[number] = ends + self.pcie
                    bars[number].append(("give up", ends, ends + self.pcie))
                else:
                    bars[number].append(("retry", ends, ends + self.pcie))
                    packets.append(({number: self._corrected(*batch[number])}, ends + self.pcie))
        return first_verdicts, dispatched, given_up

    def _time_on_the_link(self, descriptors):
        if "Any number of packets can cross at once" in self.sheet:
            return 0
        header, each, rate = self.read("the link for its # bytes plus # bytes per descriptor, at # bytes per ns")
        return (header + each * descriptors) / rate

    def _corrected(self, src, dst):
        if src[1] != dst[1]:
            return src, dst
        banks = re.findall(r"\d", re.search(r"moves dst to the first of banks (.*?) that is not src's", self.sheet)[1])
        return src, (self.activations, next(int(bank) for bank in banks if int(bank) != src[1]), 0)

    def solve(self, questions):
        """Returns the answer to each of the six problems, and all their timelines in order."""
        address, timing, retry, power, packing, heat = questions
        src, dst = (self.decode(int(word, 16)) for word in re.findall(r"0x\w+", address))
        verdicts, decoded = self.draw([(src, dst)])
        answers = [f"Region {src[0]:#04x} ({self.regions[src[0]][0]}), bank {src[1]}, address offset {src[2]:#x}; "]
        answers[0] += f"{_verdict(verdicts[0])}."

        plain = self.draw([self.between(*re.findall(r"bank (\d)", timing))])[1]
        arrives, (starts, ends) = _bar(plain, "request")[1], _bar(plain, "execute")
        answers.append(f"They start after {_ns(starts - arrives)} ns and finish after {_ns(ends - arrives)} ns.")

        retried = self.draw([self.between(*re.findall(r"bank (\d)", retry) * 2)])[1]
        phases = ", ".join(name for name, _, _ in retried[0] if name not in ("offset", "done"))
        answers.append(f"{phases.capitalize()}; {_ns(_bar(retried, 'execute')[0] - starts)} ns later.")

        verdicts, limited = self.draw(self._batch(power), budget_w=float(re.search(r"of ([\d.]+) W", power)[1]))
        answers.append("; ".join(f"D{number} {_verdict(each)}" for number, each in verdicts.items()) + ".")

        strict, reorder = (self.draw(self._batch(packing), rule=rule) for rule in ("strict", "reorder"))
        counts = [list(run[0].values()).count("accepted") for run in (strict, reorder)]
        ends = [_ns(_bar(run[1], "execute")[1]) for run in (strict, reorder)]
        answers.append(
            f"{counts[0]} under strict, {counts[1]} under reorder. "
            f"The last finishes at {ends[0]} ns under strict, and at {ends[1]} ns under reorder."
        )

        celsius, any_valid = float(re.search(r"to ([\d.]+) °C", heat)[1]), self._batch(packing)[:1]
        warm = [self.draw(any_valid, celsius=celsius, queries=queries)[1] for queries in (False, True)]
        waits = [_ns(_bar(rows, "execute")[0] - _bar(rows, "dispatch")[1]) for rows in warm]
        answers.append(f"{waits[0]} ns with the stale offset, {waits[1]} ns with the queried one.")
        return answers, [decoded, plain, retried, plain, limited, strict[1], reorder[1], *warm]

    def _batch(self, question):
        return [self.between(*banks) for banks in re.findall(r"bank (\d) to (\d)", question)]


def _banks(text):
    return [bank for a, b in re.findall(r"(\d)(?:–(\d))?", text) for bank in range(int(a), int(b or a) + 1)]


def _bar(rows, wanted):
    """The start and the end of the last row's last bar of that name."""
    return [(start, end) for name, start, end in rows[-1] if name == wanted][-1]


def _verdict(verdict):
    return verdict if verdict == "accepted" else f"rejected ({verdict})"


def _ns(value):
    return f"{value:,.1f}".removesuffix(".0")
