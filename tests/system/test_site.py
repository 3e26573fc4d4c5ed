"""The notebooks as web pages, with a picture for each suggested setting."""

import nbformat
import pytest
from bs4 import BeautifulSoup
from fontTools.ttLib import TTFont

from tests.notebooks.test_notebooks import NOTEBOOKS, each_notebook, picture_descriptions
from tests.support.jupyterlab import chromium_page
from tools import build_site, formulas, suggestions
from tools.suggestions import is_panel

MIN_DESCRIPTION_LENGTH = 50  # characters; less cannot describe a chart


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """The folder of a newly built site."""
    folder = tmp_path_factory.mktemp("site")
    build_site.build(folder)
    return folder


def read_page(site, notebook_path):
    return BeautifulSoup((site / f"{notebook_path.stem}.html").read_bytes(), "html.parser")


def test_the_site_has_its_own_maths_font(site):
    assert "url(maths.ttf)" in (site / "index.html").read_text(encoding="utf-8")
    assert "MATH" in TTFont(site / "maths.ttf")


@each_notebook
def test_a_page_has_every_picture_with_its_description_and_headline(site, path):
    page = read_page(site, path)
    cells = nbformat.read(path, as_version=4).cells
    panel_cells = [cell for cell in cells if is_panel(cell)]
    descriptions_on_page = [image["alt"] for image in page.select("img")]

    assert len(descriptions_on_page) >= len(panel_cells)
    assert all(len(description) > MIN_DESCRIPTION_LENGTH for description in descriptions_on_page)
    for cell in cells:
        assert set(picture_descriptions(cell)) <= set(descriptions_on_page)
    for cell in panel_cells:
        assert cell.outputs[-1].data["text/plain"] in page.text
    assert "Run All" not in page.text


def test_a_browser_sets_bars_and_function_names_as_tex_does(site):
    latex = r"\frac{p}{q} \lvert\tau\rvert^3 + p \log q"
    style = f"<style>{build_site.STYLE}{formulas.STYLE}</style>"
    path = site / "formula.html"
    path.write_text(style + formulas.to_mathml(latex, "block"), encoding="utf-8-sig")
    with chromium_page() as page:
        page.goto(path.as_uri())
        page.evaluate("document.fonts.ready.then(() => {})")
        left, right = [bar.bounding_box() for bar in page.get_by_text("|").all()]
        p = page.get_by_text("p", exact=True).last.bounding_box()
        log = page.get_by_text("log").bounding_box()
    assert left["height"] == pytest.approx(right["height"], abs=0.5)
    assert log["x"] - (p["x"] + p["width"]) > 2


@each_notebook
def test_each_suggested_setting_has_its_own_picture_under_its_sentence(site, path):
    page = read_page(site, path)
    cells = nbformat.read(path, as_version=4).cells
    asked = [label for cell in filter(is_panel, cells) for label in suggestions.calls(cell.source)]
    figures = page.select(".jp-RenderedMarkdown figure.suggestion")
    assert len(figures) == len(asked)
    for figure in figures:
        opening_figure = figure.find_previous("figure", class_="panel")
        assert figure.figcaption.text != opening_figure.figcaption.text


def test_the_site_shows_that_gendice_diverges_where_the_text_says_so(site):
    bullet = read_page(site, NOTEBOOKS[0]).find("strong", string="Learning rate 0.125.").parent
    assert "GenDICE 30 of 30" in bullet.figcaption.text


@each_notebook
def test_a_page_has_every_formula_and_no_latex_source(site, path):
    page = read_page(site, path)
    cells = nbformat.read(path, as_version=4).cells
    markdown = "".join(cell.source for cell in cells if cell.cell_type == "markdown")
    assert len(page.select("math[display=block]")) == markdown.count("$$") / 2
    prose = "".join(element.text for element in page.select(".jp-RenderedMarkdown"))
    assert "$" not in prose
    assert "\\" not in prose


@each_notebook
def test_a_pages_links_work_and_it_loads_no_script_or_stylesheet(site, path):
    page = read_page(site, path)
    links = [anchor["href"] for anchor in page.select("a[href]")]
    links_to_files = [link for link in links if not link.startswith(("#", "http"))]
    assert len(links_to_files) >= len(NOTEBOOKS)
    for link in links_to_files:
        assert (site / link).exists(), link
    assert not page.select("script, link[href]")
