"""The pages of a run, and of `diagnose`, `advise`, `zoom` and `inspect`."""
