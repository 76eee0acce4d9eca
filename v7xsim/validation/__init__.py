"""Real chips against measurements: reading them, predicting them, and fitting to them."""
