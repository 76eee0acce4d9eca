"""An arbiter: v7xsim run --plugin least_served.py --set hardware.car.arbiter=least-served"""

from collections import Counter

import v7xsim


@v7xsim.register("arbiter", "least-served")
class LeastServed:
    """Fair in time, not in turns: the group that has won the least of the validator's time goes next."""

    def __init__(self):
        self.served_ps = Counter()

    def pick(self, waiting):
        bid = min(waiting, key=lambda each: self.served_ps[each.group])
        self.served_ps[bid.group] += bid.validate_ps
        return bid
