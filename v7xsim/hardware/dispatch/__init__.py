"""How work reaches the chips: the host, and the CAR or a plain launch queue."""
