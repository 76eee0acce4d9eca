"""HBM: addresses, DRAM timing, banks, error correction and remap tables."""
