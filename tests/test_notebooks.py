"""The stored notebooks and the site. nbval runs the notebooks themselves."""

import itertools
import os
import re
import shutil
import subprocess
import sys

import nbformat
import pytest
from bs4 import BeautifulSoup
from fontTools.ttLib import TTFont

from labkit._util import files
from tests.jupyterlab import chromium_page
from tools import build_site, formulas, suggestions
from tools.suggestions import is_panel

FOLDER = files.bundled("notebooks")
NOTEBOOKS = sorted(FOLDER.glob("*.ipynb"))
MAX_NOTEBOOK_BYTES = 600_000  # small enough to open quickly, and to keep in git
MIN_DESCRIPTION_LENGTH = 50  # characters; less cannot describe a chart
LINK_TARGET = re.compile(r"\]\((.+?)\)")
CAPTION = re.compile(r"\*\w.{30,}\*")  # a sentence in italics
# Settings in bold that the panel's own picture already shows, by notebook.
AS_OPENED = {
    ("00", "γ = 0.8."),
    ("00", "Back at γ = 0.8,"),
    ("02", "γ = 0.9."),
    ("03", "Any scale."),
}

each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def picture_descriptions(cell):
    """Return the alternative text of each picture in the cell's outputs."""
    outputs = cell.get("outputs", ())
    pictures = [output for output in outputs if "image/png" in output.get("data", {})]
    return [picture.metadata["image/png"]["alt"] for picture in pictures]


@each_notebook
def test_a_stored_notebook_is_small_and_reads_without_a_kernel(path):
    notebook = nbformat.read(path, as_version=4)
    assert path.stat().st_size < MAX_NOTEBOOK_BYTES
    assert "widgets" not in notebook.metadata
    for index, cell in enumerate(notebook.cells):
        if cell.cell_type == "markdown":
            for link in LINK_TARGET.findall(cell.source):
                assert (FOLDER / link).exists(), link
            continue
        assert cell.execution_count
        assert not cell.metadata
        assert "NBVAL" not in cell.source
        assert all(output.get("name") != "stderr" for output in cell.outputs)
        if is_panel(cell):
            assert set(cell.outputs[-1].data) == {"image/png", "text/plain"}
        for description in picture_descriptions(cell):
            assert description
            # JupyterLab does not show that description, so the next cell begins with a caption.
            assert CAPTION.match(notebook.cells[index + 1].source)


def test_a_flipped_sign_fails_nbval(tmp_path):
    repository = FOLDER.parent
    for folder in ("labkit", "data"):
        shutil.copytree(repository / folder, tmp_path / folder)
    shutil.copy(repository / "labkit_saving.py", tmp_path)
    notebook = shutil.copy(NOTEBOOKS[0], tmp_path)

    methods_file = tmp_path / "labkit" / "methods.py"
    source = methods_file.read_bytes()
    assert b"f=-s.ratio - s.f," in source
    methods_file.write_bytes(source.replace(b"f=-s.ratio - s.f,", b"f=s.ratio - s.f,"))

    command = [sys.executable, "-m", "pytest", "-x", "--nbval", notebook]
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True)
    assert result.returncode == 1
    assert b"Cell outputs differ" in result.stdout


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


def test_a_suggestions_arguments_replace_those_of_its_panel():
    call = suggestions.with_arguments("lk.ui.panel(task, gamma=0.5, lam=2)", "gamma=1, lr=2**-3")
    assert call == "lk.ui.panel(task, gamma=1, lam=2, lr=2 ** (-3))"


@each_notebook
def test_each_suggested_setting_has_its_own_picture_under_its_sentence(site, path):
    page = read_page(site, path)
    cells = nbformat.read(path, as_version=4).cells
    asked = [arguments for cell in cells for arguments in suggestions.SHOW.findall(cell.source)]
    figures = page.select(".jp-RenderedMarkdown figure.suggestion")
    assert len(figures) == len(asked)
    for figure in figures:
        opening_figure = figure.find_previous("figure", class_="panel")
        assert figure.figcaption.text != opening_figure.figcaption.text


@each_notebook
def test_a_setting_in_bold_after_a_panel_asks_for_its_picture(path):
    cells = nbformat.read(path, as_version=4).cells
    for cell, next_cell in itertools.pairwise(cells):
        if is_panel(cell):
            first_section = next_cell.source.split("\n## ")[0]
            for setting, line in re.findall(r"^- \*\*(.+?)\*\*(.*)", first_section, re.M):
                if "default settings" not in setting and (path.name[:2], setting) not in AS_OPENED:
                    assert suggestions.SHOW.search(line), setting


@each_notebook
def test_a_suggestion_holds_after_the_one_before_or_says_to_reset(path):
    for cell in nbformat.read(path, as_version=4).cells:
        if re.search(r"Press \W*Reset\W* before", cell.source):
            continue
        moved = set()
        for line in cell.source.splitlines():
            if "Reset" in line:
                moved = set()
            for arguments in suggestions.SHOW.findall(line):
                named = set(re.findall(r"(\w+)=", arguments))
                assert moved <= named, line
                moved = named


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
    links_to_files = [link for link in links if not link.startswith("#")]
    assert len(links_to_files) >= len(NOTEBOOKS)
    for link in links_to_files:
        assert (site / link).exists(), link
    assert not page.select("script, link[href]")
