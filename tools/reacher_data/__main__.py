"""The command that `make data` runs."""

import argparse
import sys
from pathlib import Path

from labkit._util import files
from tools.reacher_data.build import Plan, build

parser = argparse.ArgumentParser(description="Train TD3, log Reacher and fit the reference ratio.")
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--folder", type=Path, default=files.bundled("data"))
arguments = parser.parse_args()
try:
    build(arguments.folder, arguments.seed, Plan())
except RuntimeError as error:
    sys.exit(f"The old files are kept: {error}")
