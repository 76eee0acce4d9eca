"""What a step costs: probed or at event level, alone or sharing links and banks. Start at `step_cost.py`."""
