"""LaTeX to MathML, with the spacing that TeX would give it.

A browser spaces and stretches each `mo` element as an operator, so latex2mathml's output needs
several corrections. `STYLE` goes with them.
"""

from bs4 import BeautifulSoup, Tag
from latex2mathml.converter import convert

THIN_SPACE = "0.17em"
ORDINARY_SYMBOLS = ("|", "‖", "/", "∂")  # TeX puts no space around these, and never stretches them
BEFORE_A_SIGN = ("=", "(", ",", "←", "≤", "≥")  # a minus that follows these is not a subtraction
STYLE = """
math { font: 1.1em "STIX Two Math", math; } math[display=block] { margin: 0.8em 0; }
math .kappa { font: italic 0.9em serif; }
math msqrt > mrow { padding-top: 0.3em; }
math .braced { border-bottom: 1px solid; border-radius: 0 0 6px 6px; padding-bottom: 0.3em; }
"""


def _next_text(element: Tag) -> str:
    following = element.find_next_sibling()
    return following.text if following else ""


def _correct_operator(operator: Tag) -> None:
    previous = operator.find_previous_sibling()
    parent = operator.parent
    assert parent is not None
    if operator.text in ORDINARY_SYMBOLS:
        operator.attrs.update(stretchy="false", lspace="0", rspace="0")
    elif operator.text == "−" and previous and previous.text in BEFORE_A_SIGN:
        operator["form"] = "prefix"
    elif operator.text == "⏟":  # Chromium draws a wide brace in pieces, so use a rounded line
        braced = operator.find_previous_sibling()
        assert braced is not None
        braced["class"] = "braced"
        operator.decompose()
        parent.name = "mrow"


def _correct_identifier(identifier: Tag) -> None:
    is_function_name = len(identifier.text) > 1
    if is_function_name and not _next_text(identifier).startswith("("):  # as in "p log q"
        identifier.name = "mo"
        identifier.attrs.update(lspace=THIN_SPACE, rspace=THIN_SPACE)
    elif identifier.text == "κ":  # the maths font's kappa looks like an x, so use another font
        identifier.attrs.update({"mathvariant": "normal", "class": "kappa"})


def to_mathml(latex: str, display: str) -> str:
    """Return the formula as a `math` element. `display` is "block" or "inline"."""
    formula = BeautifulSoup(convert(latex, display=display), "html.parser")
    for superscript in formula.select("msup"):
        if superscript.contents[-1].text == "′":  # the font's prime is already raised
            superscript.name = "mrow"
    for operator in formula.select("mo"):
        _correct_operator(operator)
    for identifier in formula.select("mi"):
        _correct_identifier(identifier)
    return str(formula)
