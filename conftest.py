import os

import pytest

# nbval's kernels inherit this: no progress bars, and a streaming panel finishes before it shows.
os.environ["LABKIT_UNATTENDED"] = "1"


def pytest_configure(config: pytest.Config) -> None:
    config.option.nbval_sanitize_with = config.rootpath / "tests" / "nbval.cfg"
