"""KV memory. `manager.py` is what the scheduler calls, and `policy.py` what a policy implements."""
