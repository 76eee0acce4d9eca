"""`python -m v7xsim`."""

from v7xsim.cli import main

if __name__ == "__main__":
    main()
