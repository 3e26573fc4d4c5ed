"""The masks of labkit_nbval.py hide pictures and the networks' figures, and nothing else.

Each test edits an output that a notebook stores, and asks whether nbval would see the edit.
"""

import re

import pytest

from labkit_nbval import MASKS
from tests.statements import cells

# The cells whose output depends on networks: the notebook, and how the cell's source ends.
TRAINING_LOOP = (7, '{error < 2 / 3}")')
PENDULUM_REPORT = (8, "\npendulum_report")
CHECKED_REPORT = (9, "\nchecked_report")
WILD_REPORT = (9, "\nwild_report")
CAR_REPORT = (9, "\ncar_report")
RANKING = (9, "\nranking")
REPORTS = [PENDULUM_REPORT, CHECKED_REPORT, WILD_REPORT, CAR_REPORT]

NUMBER = r"-?\d(?:[\d,.]*\d)?"
GAP = r"(?: +|</td><td[^>]*>)"  # between two columns, in plain text or in HTML
OTHER_NUMBER = "-1,234.5678"


@pytest.fixture(params=["text/plain", "text/html"])
def form(request):
    return request.param


def masked(text):
    """Return the text as nbval compares it."""
    for pattern, replacement in MASKS.items():
        text = re.sub(pattern, replacement, text)
    return text


def find_cell(notebook, source_ending):
    (cell,) = (cell for cell in cells(notebook) if cell.source.endswith(source_ending))
    return cell


def stored_table(place, form):
    return find_cell(*place).outputs[-1].data[form]


def edit_is_seen(text, before, old, new):
    """Return whether nbval sees `new` in place of each `old` that follows `before` (patterns)."""
    edited = re.sub(f"({before}){old}", lambda match: match[1] + new, text)
    assert edited != text, f"the output has no {before}{old}"
    return masked(edited) != masked(text)


def test_the_training_loops_error_is_masked_but_not_its_verdict():
    text = find_cell(*TRAINING_LOOP).outputs[-1].text
    assert not edit_is_seen(text, "naive ", NUMBER, "0.123")
    assert edit_is_seen(text, "two thirds: ", "True", "False")


@pytest.mark.parametrize("report", REPORTS)
@pytest.mark.parametrize(
    ("label", "old", "new"),
    [
        ("expected return", NUMBER, OTHER_NUMBER),
        ("95% interval", f"{NUMBER} to {NUMBER}", f"{OTHER_NUMBER} to 7"),
        ("naive: [a-z &#;'\\d]*[a-z]", NUMBER, OTHER_NUMBER),
        ("effective sample size", NUMBER, "1,234"),
        ("fitted with", NUMBER, "7"),
        ("by dynamics model", rf"{NUMBER} \(weight \d+", f"{OTHER_NUMBER} (weight 101"),
    ],
)
def test_a_reports_network_figures_are_masked(report, form, label, old, new):
    assert not edit_is_seen(stored_table(report, form), label + GAP, old, new)


@pytest.mark.parametrize("report", REPORTS)
@pytest.mark.parametrize(
    ("before", "old", "new"),
    [
        pytest.param("γ = ", NUMBER, "0.5", id="discount"),
        pytest.param("", "95(?=% interval)", "90", id="level"),
        pytest.param(" of ", f"{NUMBER}(?= rows)", "7", id="rows"),
        pytest.param("read as" + GAP, NUMBER, "7", id="episodes"),
        pytest.param("episodes: ", NUMBER, "7", id="terminations"),
        pytest.param("; ", f"{NUMBER}(?= rows)", "7", id="dropped rows"),
    ],
)
def test_a_reports_other_figures_are_compared(report, form, before, old, new):
    assert edit_is_seen(stored_table(report, form), before, old, new)


@pytest.mark.parametrize("place", [*REPORTS, RANKING])
def test_the_bytes_of_a_picture_are_masked(place):
    assert not edit_is_seen(stored_table(place, "text/html"), "base64,", '[^"]+', "AAAA")


@pytest.mark.parametrize("report", REPORTS)
def test_a_picture_from_a_release_that_gave_it_no_style_compares_equal(report):
    assert not edit_is_seen(stored_table(report, "text/html"), 'width="900"', ' style="[^"]+"', "")


def test_a_warning_is_compared(form):
    text = stored_table(CAR_REPORT, form)
    assert edit_is_seen(text, "", "Every logged step", "No logged step")
    assert edit_is_seen(text, "", r"Warning[^\n]*?Every logged step[^\n<]*", "")


@pytest.mark.parametrize(
    ("before", "old", "new"),
    [
        pytest.param(f"ε = {NUMBER}{GAP}", NUMBER, OTHER_NUMBER, id="returns"),
        pytest.param("", f"{NUMBER} to {NUMBER}", f"{OTHER_NUMBER} to 7", id="intervals"),
        pytest.param("", rf"{NUMBER}(?= \()", OTHER_NUMBER, id="leads"),
    ],
)
def test_a_rankings_network_figures_are_masked(form, before, old, new):
    assert not edit_is_seen(stored_table(RANKING, form), before, old, new)


def test_the_widths_of_a_rankings_columns_are_masked():
    assert not edit_is_seen(stored_table(RANKING, "text/plain"), "", "  +", 20 * " ")


@pytest.mark.parametrize(
    ("before", "old", "new"),
    [
        pytest.param("", f"{NUMBER}(?= episodes)", "7", id="episodes"),
        pytest.param("", "95(?=% interval)", "90", id="level"),
        pytest.param(f" to {NUMBER}{GAP}", "0", "1", id="number of warnings"),
        pytest.param(": ", "clear", "cannot be told apart", id="verdict"),
    ],
)
def test_a_rankings_other_entries_are_compared(form, before, old, new):
    assert edit_is_seen(stored_table(RANKING, form), before, old, new)


def test_a_rankings_order_is_compared(form):
    text = stored_table(RANKING, form)
    name_pattern = f"ε = {NUMBER}"
    first, second, *others = re.findall(name_pattern, text)
    new_order = iter([second, first, *others])
    swapped = re.sub(name_pattern, lambda _: next(new_order), text)
    assert masked(swapped) != masked(text)


def stored_texts(cell):
    """Yield each text that nbval compares in the cell's outputs, without pictures and styles."""
    for output in cell.get("outputs", []):
        if "text" in output:
            yield output.text
        for form, text in output.get("data", {}).items():
            if form.startswith("text/"):
                yield re.sub(r'src="data:[^"]*"| style="min-width:780px"', "", text)


@pytest.mark.parametrize("notebook", range(11))
def test_outputs_that_use_no_network_are_compared_whole(notebook):
    network_cells = [find_cell(*place) for place in (TRAINING_LOOP, *REPORTS, RANKING)]
    for cell in cells(notebook):
        if cell not in network_cells:
            for text in stored_texts(cell):
                assert masked(text) == text


def test_the_order_of_two_tied_policies_is_masked(form):
    text = stored_table(RANKING, form)
    name_pattern = f"ε = {NUMBER}"
    best, tied, also_tied, worst = re.findall(name_pattern, text)
    new_order = iter([best, also_tied, tied, worst])
    assert masked(re.sub(name_pattern, lambda _: next(new_order), text)) == masked(text)


def test_a_warning_that_comes_from_networks_is_masked(form):
    wild = stored_table(WILD_REPORT, form)
    assert not edit_is_seen(wild, "disagree: GradientDICE ", NUMBER, OTHER_NUMBER)
