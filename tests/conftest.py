import pytest

from labkit.ui import reproduction


@pytest.fixture(scope="session")
def protocol():
    return reproduction._protocol(0.0)
