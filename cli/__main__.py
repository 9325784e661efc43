"""The entry point of `python -m wattsift.cli`."""

from .main import main

if __name__ == "__main__":
    main()
