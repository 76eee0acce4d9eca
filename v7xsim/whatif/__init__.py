"""What-if studies. Each asks a `Runner` for its runs, and returns a frozen record."""
