"""The design's claims as checks: the ledger, what measures each claim, and how it is judged."""
