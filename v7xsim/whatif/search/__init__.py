"""The best design in a space, under targets and budgets. `study.py` tells the whole story."""
