"""`make bench`, or `make bench ARGS="updates panels"` for some parts."""

import argparse
import importlib

PARTS = (
    "updates",
    "reacher",
    "panels",
    "kernels",
    "networks",
    "rival",
    "logs",
    "tables",
    "estimates",
    "peer",
)

parser = argparse.ArgumentParser("make bench", description=__doc__)
parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; all by default")
parts = parser.parse_args().parts or PARTS
if unknown := set(parts) - set(PARTS):
    parser.error(f"unknown part {min(unknown)!r}: choose from {', '.join(PARTS)}")
for part in parts:
    print(
        f"\n### {part}\n\n| what | measured | target | | behind it |\n|" + " --- |" * 5, flush=True
    )
    importlib.import_module(f"benchmarks.{part}").main()
