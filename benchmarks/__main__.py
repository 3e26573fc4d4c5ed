"""Run the benchmarks: `make bench` for all, or `make bench ARGS="updates panels"` for some."""

import argparse
import importlib

from benchmarks.measure import print_header

PARTS = (
    "updates",
    "defaults",
    "reacher",
    "panels",
    "startup",
    "kernels",
    "grading",
    "networks",
    "rival",
    "reading",
    "alarms",
    "logs",
    "tables",
    "estimates",
    "peer",
)


def main() -> None:
    """Print a Markdown table for each part that the command line names."""
    choices = ", ".join(PARTS)
    parser = argparse.ArgumentParser("make bench", description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {choices}; all by default")
    parts = parser.parse_args().parts or PARTS
    for part in parts:
        if part not in PARTS:
            parser.error(f"unknown part {part!r}: choose from {choices}")
    for part in parts:
        print_header(part)
        importlib.import_module(f"benchmarks.{part}").main()


if __name__ == "__main__":
    main()
