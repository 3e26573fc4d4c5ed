"""nbval sees a changed argument or result, but not a picture's bytes or the networks' rounding.

Most tests edit an output that a notebook stores, and ask whether nbval would see the edit.
"""

import re
from functools import partial

import nbformat
import numpy as np
import pytest

import labkit as lk
from labkit.teaching import nbval_plugin
from tests.support.helpers import run_python
from tests.support.statements import cells

# The cells whose output depends on networks: the notebook, and how the cell's source ends.
TRAINING_LOOP = (7, '{error < 2 / 3}")')
PENDULUM_REPORT = (8, "\npendulum_report")
CHECKED_REPORT = (9, "\nchecked_report")
WILD_REPORT = (9, "\nwild_report")
CAR_REPORT = (9, "\ncar_report")
RANKING = (9, "\nranking")
REPORTS = [PENDULUM_REPORT, CHECKED_REPORT, WILD_REPORT, CAR_REPORT]

NUMBER = r"-?\d(?:[\d,.]*\d)?"
GAP = " +"


def stored_text(place):
    notebook, source_ending = place
    (cell,) = (cell for cell in cells(notebook) if cell.source.endswith(source_ending))
    output = cell.outputs[-1]
    return output.get("text") or output.data["text/plain"]


def differ(new, stored):
    """Return whether nbval is given different outputs to compare."""
    new, stored = nbval_plugin.comparable([new], [stored])
    return new != stored


def is_seen(edited, text):
    assert edited != text
    return differ(*({"data": {"text/plain": each}} for each in (edited, text)))


def edit_is_seen(text, before, old, new):
    """Return whether nbval sees `new` in place of each `old` that follows `before` (patterns)."""
    return is_seen(re.sub(f"({before}){old}", lambda match: match[1] + new, text), text)


def change_is_seen(text, before, factor):
    """Return whether nbval sees the number after `before` multiplied by this factor."""
    edited = re.sub(f"({before})({NUMBER})", lambda m: f"{m[1]}{factor * float(m[2]):.4f}", text)
    return is_seen(edited, text)


@pytest.mark.parametrize("report", REPORTS)
@pytest.mark.parametrize(
    ("before", "small", "large"),
    [
        (f"expected return{GAP}", 1.05, 1.3),
        (f"95% interval{GAP}", 1.3, 2),
        (rf"95% interval{GAP}\S+ to ", 0.7, 0.2),
        (f"behaviour return{GAP}", 1.001, 1.3),
        (f"by dynamics model{GAP}", 1.3, 2),
        (f"by fitted Q{GAP}", 0.7, 0.2),
    ],
)
def test_a_reports_returns_may_move_a_little_and_no_more(report, before, small, large):
    assert not change_is_seen(stored_text(report), before, small)
    has_wide_interval = report == WILD_REPORT
    assert change_is_seen(stored_text(report), before, -1 if has_wide_interval else large)


def test_one_logs_reports_from_two_processors_agree():
    template = "expected return  {}\n95% interval  {} to {}\nfitted with  {} learned features"
    one, other = template.format(-138, -157, -120, 140), template.format(-154, -246, -62, 151)
    assert not is_seen(one, other) and not is_seen(other, one)


@pytest.mark.parametrize("before", [rf"ε = 0\.4{GAP}", " to ", rf"  0{GAP}(?=\d\d)"])
def test_so_may_a_rankings_returns_intervals_and_leads(before):
    assert not change_is_seen(stored_text(RANKING), before, 1.05)
    assert change_is_seen(stored_text(RANKING), before, 2)


def test_so_may_the_training_loops_error_but_not_its_verdict():
    text = stored_text(TRAINING_LOOP)
    assert not change_is_seen(text, "naive ", 1.2)
    assert change_is_seen(text, "naive ", 2)
    assert edit_is_seen(text, "two thirds: ", "True", "False")


@pytest.mark.parametrize("report", REPORTS)
@pytest.mark.parametrize("before", [f"sample size{GAP}", f"fitted with{GAP}", r"\(weight "])
def test_a_reports_diagnostics_are_not_compared(report, before):
    assert not edit_is_seen(stored_text(report), before, NUMBER, "1234")


@pytest.mark.parametrize("report", REPORTS)
@pytest.mark.parametrize(
    ("before", "old", "new"),
    [
        pytest.param("γ = ", NUMBER, "0.98", id="discount"),
        pytest.param("", "95(?=% interval)", "90", id="level"),
        pytest.param(" of ", f"{NUMBER}(?= rows)", "7", id="rows"),
        pytest.param("read as" + GAP, NUMBER, "201", id="episodes"),
        pytest.param("episodes: ", NUMBER, "1", id="terminations"),
        pytest.param("; ", f"{NUMBER}(?= rows)", "1", id="dropped rows"),
    ],
)
def test_a_reports_other_figures_must_be_equal(report, before, old, new):
    assert edit_is_seen(stored_text(report), before, old, new)


def test_a_warning_is_compared_unless_it_comes_from_networks():
    text = stored_text(CAR_REPORT)
    assert edit_is_seen(text, "", "Every logged step", "No logged step")
    assert edit_is_seen(text, "", r"Warning[^\n]*?Every logged step[^\n<]*", "")
    assert not edit_is_seen(stored_text(WILD_REPORT), "disagree: GradientDICE ", NUMBER, "-7")


@pytest.mark.parametrize(
    ("before", "old", "new"),
    [
        pytest.param("", f"{NUMBER}(?= episodes)", "201", id="episodes"),
        pytest.param("", "95(?=% interval)", "90", id="level"),
        pytest.param(f" to {NUMBER}{GAP}", "0", "1", id="number of warnings"),
        pytest.param(": ", "clear", "cannot be told apart", id="verdict"),
    ],
)
def test_a_rankings_other_entries_must_be_equal(before, old, new):
    assert edit_is_seen(stored_text(RANKING), before, old, new)


@pytest.mark.parametrize(("order", "seen"), [((1, 0, 2, 3), True), ((0, 2, 1, 3), False)])
def test_a_rankings_order_is_compared_except_in_a_tie(order, seen):
    text = stored_text(RANKING)
    names = re.findall(f"ε = {NUMBER}", text)
    new_names = (names[position] for position in order)
    assert is_seen(re.sub(f"ε = {NUMBER}", lambda _: next(new_names), text), text) == seen


def test_a_report_that_uses_no_network_is_compared_whole():
    text = repr(lk.evaluate(lk.boyan_chain()))
    assert change_is_seen(text, f"expected return{GAP}", 1.0001)


@lk.ui.live
def constant_panel(gamma=0.5, anything=None):
    return lk.solve(lk.boyan_chain())


@pytest.mark.parametrize(
    ("arguments", "others"),
    [
        ({"gamma": 0.5001}, {"gamma": 0.5002}),
        ({"anything": "a"}, {"anything": "b"}),
        ({"anything": {"k": [1, 2]}}, {"anything": {"k": [1, 3]}}),
        ({"anything": np.array([0, 1])}, {"anything": np.array([1, 0])}),
        ({"anything": np.array([1000, 1, np.nan])}, {"anything": np.array([1000, 1.2, np.nan])}),
        ({"anything": range(3)}, {"anything": range(9)}),
        ({"anything": partial(max, {1})}, {"anything": partial(max, {2})}),
        ({"anything": lk.boyan_chain(0.2)}, {"anything": lk.boyan_chain(0.3)}),
        ({"pinned": [{"gamma": 0.2}]}, {"pinned": [{"gamma": 0.3}]}),
    ],
)
def test_every_argument_of_a_panel_is_compared(arguments, others):
    def shown(arguments):
        data, metadata = constant_panel(**arguments)._repr_mimebundle_()
        return {"data": data, "metadata": metadata}

    assert not differ(shown(arguments), shown(arguments))
    assert differ(shown(arguments), shown(others))


@pytest.mark.parametrize(
    ("source", "is_ours"),
    [
        ("import labkit as lk", True),
        ("import numpy as np, labkit", True),
        ("x = 1\nfrom labkit.exercises import check", True),
        ("# This does not use labkit\nimport labkit_tools\nprint('import labkit')", False),
    ],
)
def test_a_notebook_that_only_mentions_the_lab_is_left_alone(source, is_ours):
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(source)])
    assert nbval_plugin.uses_labkit(notebook) == is_ours


def test_pytest_and_the_server_load_no_large_library_for_the_lab():
    code = (
        "import sys, labkit.teaching.nbval_plugin, labkit.teaching.saving\n"
        "print({'numpy', 'numba', 'nbformat', 'matplotlib', 'ipywidgets'} & set(sys.modules))"
    )
    assert run_python(code).strip() == "set()"
