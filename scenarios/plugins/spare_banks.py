"""A bank placement: v7xsim run --plugin spare_banks.py --set hardware.hbm.placement=spare-banks"""

import v7xsim


@v7xsim.register("placement", "spare-banks")
def spare_banks(hbm):
    """Dense weights also take the experts' banks, which a dense model leaves idle. KV keeps its banks to itself."""
    return {"weights": [*hbm.regions.weights.banks, *hbm.regions.experts.banks]}
