"""Links between chips, and the collectives that run over them."""
