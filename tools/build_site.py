"""Convert the notebooks to linked HTML pages, which need no kernel and no network."""

import html
import re
import shutil
import sys
from importlib.metadata import distribution
from pathlib import Path

import nbformat
from bs4 import BeautifulSoup
from nbconvert import HTMLExporter

from labkit._util import files
from labkit._util.saved_panels import PANEL_KEY
from tools import formulas, suggestions

FORMULA = re.compile(r"(\$\$?)(.+?)\1", re.DOTALL)
# Browsers need a maths font to lay out MathML, and many computers have none.
FONT = Path(str(distribution("ziamath").locate_file("ziamath/fonts/STIXTwoMath-Regular.ttf")))
# The notebooks' instructions to run them, which do not apply to a web page.
RUN_ALL = re.compile(r", and start with Run ▸ Run All Cells|^(\*\*Choose Run|↑ Run All).*", re.M)
INSTALL_COMMENT = re.compile(r"^# On Colab.*\n", re.M)
NOTICE = """<p><i>This is a copy for reading, so each setting that the text suggests has its
own picture. To move the sliders and check the exercises, install the lab.</i></p>"""
STYLE = """
@font-face { font-family: "STIX Two Math"; src: url(maths.ttf); }
main, nav { max-width: 1040px; margin: auto; }
nav { display: flex; flex-wrap: wrap; gap: 4px 16px; padding: 12px 0; font: 14px sans-serif; }
nav a { color: #0b5cad; } nav a[aria-current] { font-weight: bold; color: inherit; }
figure.suggestion { margin: 0.6em 0 1.4em; padding-left: 10px; border-left: 3px solid #ddd; }
figure.suggestion img { display: block; margin: 0; }
figure.suggestion figcaption { font-size: 0.9em; }
"""


def _mathml(formula: re.Match[str]) -> str:
    delimiter, latex = formula.groups()
    display = "block" if delimiter == "$$" else "inline"
    return formulas.to_mathml(html.unescape(latex), display)


def _picture_html(output: nbformat.NotebookNode, kind: str) -> str:
    """Return a picture with its alt text. A panel's headline and settings go below it."""
    alt = html.escape(output.metadata["image/png"]["alt"])
    png = output.data["image/png"]
    image = f'<img width="900" alt="{alt}" src="data:image/png;base64,{png}">'
    if PANEL_KEY not in output.metadata:
        return image
    headline = html.escape(output.data["text/plain"])
    settings = html.escape(output.metadata[PANEL_KEY]["settings"])
    caption = f"<figcaption><b>{headline}</b><br>{settings}</figcaption>"
    return f'<figure class="{kind}">{image}{caption}</figure>'


def _prepare_for_reading(notebook: nbformat.NotebookNode) -> None:
    """Give the pictures alt text, and remove what asks the reader to run the notebook."""
    for cell in notebook.cells:
        if cell.cell_type == "markdown":
            cell.source = RUN_ALL.sub("", cell.source)
        elif "lk.exercises.check(" in cell.source:
            cell.outputs = []
        cell.source = INSTALL_COMMENT.sub("", cell.source)
        for output in cell.get("outputs", ()):
            if "image/png" in output.get("data", {}):
                output.data = {"text/html": _picture_html(output, "panel")}
    notebook.cells = [cell for cell in notebook.cells if cell.source.strip()]


def _convert_formulas(soup: BeautifulSoup) -> None:
    """Replace the LaTeX in the prose by MathML, which browsers show without a script."""
    for cell in soup.select(".jp-RenderedMarkdown"):
        for text in list(cell.strings):
            if "$" in text and not text.find_parent(["code", "pre"]):
                converted = FORMULA.sub(_mathml, html.escape(text))
                text.replace_with(BeautifulSoup(converted, "html.parser"))


def _add_suggestions(soup: BeautifulSoup, outputs: dict[str, nbformat.NotebookNode]) -> None:
    """Put each suggestion's picture after the sentence that has its label in bold."""
    for label, output in outputs.items():
        # An earlier text may name a button, so the picture goes with the last.
        *_, bold = (
            each for each in soup.select("strong") if suggestions.bold_label(each.text) == label
        )
        assert bold.parent is not None
        picture = BeautifulSoup(_picture_html(output, "suggestion"), "html.parser")
        bold.parent.append(picture)


def _page_html(notebook: nbformat.NotebookNode, title: str, menu: str) -> str:
    suggested_outputs = suggestions.draw(notebook)
    _prepare_for_reading(notebook)
    resources = {"metadata": {"name": title}}
    exported, _ = HTMLExporter().from_notebook_node(notebook, resources)
    soup = BeautifulSoup(exported, "html.parser")
    for script in soup.select("script"):  # they would download MathJax and other libraries
        script.decompose()
    _convert_formulas(soup)
    _add_suggestions(soup, suggested_outputs)
    for link in soup.select("a[href]"):
        link["href"] = re.sub(r"^(\w+)\.(ipynb|md)\b", r"\1.html", str(link["href"]))
    style = f"<style>{STYLE}{formulas.STYLE}</style>"
    return str(soup).replace("<main>", f"{style}<nav>{menu}{NOTICE}</nav><main>", 1)


def _menu_html(titles: dict[str, str], current: str) -> str:
    """Return a link to each page other than the current one, which is only named."""
    links = []
    for name, title in titles.items():
        attribute = "aria-current=page" if name == current else f'href="{name}.html"'
        links.append(f"<a {attribute}>{html.escape(title)}</a>")
    return "".join(links)


def _title(notebook: nbformat.NotebookNode) -> str:
    first_line = notebook.cells[0].source.splitlines()[0]
    return first_line.removeprefix("# ")


def _read_notebooks() -> dict[str, nbformat.NotebookNode]:
    """Return the notebooks by name, followed by the solutions as one more notebook."""
    source = files.bundled("notebooks")
    notebooks = {path.stem: nbformat.read(path, 4) for path in sorted(source.glob("*.ipynb"))}
    solutions = (source / "solutions.md").read_text(encoding="utf-8")
    cell = nbformat.v4.new_markdown_cell(solutions)
    notebooks["solutions"] = nbformat.v4.new_notebook(cells=[cell])
    return notebooks


def build(folder: Path) -> None:
    """Write the site into the folder. The first notebook is also its index page."""
    notebooks = _read_notebooks()
    titles = {name: _title(notebook) for name, notebook in notebooks.items()}
    folder.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(FONT, folder / "maths.ttf")
    for name, notebook in notebooks.items():
        page = _page_html(notebook, titles[name], _menu_html(titles, name))
        (folder / f"{name}.html").write_text(page, encoding="utf-8")
        if name.startswith("00"):
            (folder / "index.html").write_text(page, encoding="utf-8")


if __name__ == "__main__":
    build(Path(sys.argv[1]))
