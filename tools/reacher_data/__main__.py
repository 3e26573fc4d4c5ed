"""The command that `make data` runs."""

import argparse
import sys
from pathlib import Path

from labkit._util import files
from tools.reacher_data.build import Plan, build

parser = argparse.ArgumentParser(description="Fit Reacher's reference ratio and inverse model.")
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--folder", type=Path, default=files.bundled("data"))
parser.add_argument("--new-log", action="store_true", help="first train TD3 and log new episodes")
arguments = parser.parse_args()
try:
    build(arguments.folder, arguments.seed, Plan(), keep_log=not arguments.new_log)
except RuntimeError as error:
    sys.exit(f"The old files are kept: {error}")
