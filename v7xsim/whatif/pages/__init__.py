"""The reports and plots of the what-if studies."""
