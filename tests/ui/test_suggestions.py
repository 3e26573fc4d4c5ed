"""The buttons that `suggestions=` gives a panel."""

import pytest

import labkit as lk
from tests.support.panel_helpers import picture

pytestmark = pytest.mark.quick

SUGGESTIONS = {"Far": {"gamma": 0.9}, "<b>Fast": {"lr": 0.125, "features": "linear"}}


def click(panel, label):
    (row,) = [row for row in panel.children if "lk-suggestions" in row._dom_classes]
    (button,) = [each for each in row.children if each.description == label]
    button.click()


def test_a_button_gives_its_setting_whatever_was_moved_before():
    panel = lk.ui.boyan_panel(lam=2, suggestions=SUGGESTIONS)
    for label, settings in SUGGESTIONS.items():
        panel.controls["ridge"].value = 0.1
        click(panel, label)
        assert picture(panel) == picture(lk.ui.boyan_panel(lam=2, **settings))


def test_pins_stay_so_that_suggestions_can_be_compared():
    panel = lk.ui.boyan_panel(suggestions=SUGGESTIONS)
    panel.pin()
    assert "Pin 1" in panel.suggest("Far").wait().status.value


def test_a_suggestion_wins_over_a_preset():
    suggestions = {"Both": {"features": "tailored", "lr": 2**-9}}
    panel = lk.ui.reacher_panel(suggestions=suggestions).suggest("Both")
    assert picture(panel) == picture(lk.ui.reacher_panel(**suggestions["Both"]))


def test_a_users_panel_has_them_from_its_decorator_or_its_call():
    @lk.ui.live(suggestions={"Far": {"gamma": 0.9}})
    def mine(gamma=0.5):
        return lk.learn(lk.boyan_chain(gamma), "gradientdice", steps=60)

    assert mine().suggest("Far").values == {"gamma": 0.9}
    assert list(mine(suggestions={"Near": {"gamma": 0.1}}).suggestions) == ["Near"]


@pytest.mark.parametrize(
    ("suggestions", "message"),
    [({"A": {"gamma": 2}}, "gamma"), ({"A": {"rate": 1}}, "rate"), ([{"gamma": 1}], "suggestions")],
)
def test_a_bad_suggestion_is_refused_when_the_panel_opens(suggestions, message):
    with pytest.raises((ValueError, TypeError), match=message):
        lk.ui.boyan_panel(suggestions=suggestions)
