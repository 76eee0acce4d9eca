"""Why a run is slow, what is worth optimising, and what a step or a preset is made of."""
