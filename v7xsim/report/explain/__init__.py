"""The reports of `diagnose`, `advise` and `zoom`."""
