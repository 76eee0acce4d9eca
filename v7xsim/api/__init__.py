"""The public functions, one module for each kind of question. `v7xsim` itself exports them."""
