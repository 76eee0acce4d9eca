"""A run over time, for its report: what the charts show, the lives of its slow requests, and what each fault did."""
