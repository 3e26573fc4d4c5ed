"""A pytest plugin that runs a slow notebook once, for both nbval and the notebook's statements.

A test that takes a fixture such as `notebook_06` needs that notebook's variables. If nbval runs the
notebook too, the test moves into its kernel, after the last cell. Otherwise the fixture runs it.
"""

import itertools
import json

import pytest

IN_THE_KERNEL = """
import os, pytest
os.chdir({root})
assert pytest.main(["-q", "--capture=sys", "-p", "no:cacheprovider", *{tests}]) == 0
"""


class Statements(pytest.Item):
    """The tests of one notebook's variables. Its parent is nbval's notebook."""

    tests = ()  # their ids

    def runtest(self):
        code = IN_THE_KERNEL.format(root=json.dumps(str(self.config.rootpath)), tests=self.tests)
        printed = []
        reply = self.parent.kernel.kc.execute_interactive(
            code, output_hook=lambda message: printed.append(message["content"].get("text", ""))
        )
        if reply["content"]["status"] != "ok":
            pytest.fail("".join(printed) or reply["content"]["evalue"], pytrace=False)

    def reportinfo(self):
        return self.path, 0, self.nodeid


def _statements_of(cells, items):
    """Return the tests that need the variables of the notebook whose cells these are."""
    is_notebook = type(cells[0]).__name__ == "IPyNbCell"
    if not is_notebook or cells[0].get_closest_marker("skip"):
        return []
    fixture = f"notebook_{cells[0].path.name[:2]}"
    return [item for item in items if fixture in getattr(item, "fixturenames", ())]


@pytest.hookimpl(trylast=True)  # after any selection by -k or -m
def pytest_collection_modifyitems(items):
    arranged = []
    moved = []
    for parent, group in itertools.groupby(items, key=lambda item: item.parent):
        siblings = list(group)
        arranged += siblings
        tests = _statements_of(siblings, items)
        if tests:
            statements = Statements.from_parent(parent, name=f"{len(tests)} statements")
            statements.tests = [test.nodeid for test in tests]
            arranged.append(statements)
            moved += tests
    items[:] = [item for item in arranged if item not in moved]
