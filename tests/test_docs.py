"""Runs the python blocks of each page of the manual, top to bottom."""

import re

import pytest

from tests.scripts import REPOSITORY, run_python

PAGES = [REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/*.md"))]


def script_of(page):
    """The page with all but its code blanked out, so that tracebacks give its line numbers."""
    lines, indent = [], None
    for line in page.read_text("utf-8").splitlines():
        if line.strip().startswith("```"):
            indent = line.index("`") if line.strip() == "```python" else None
            line = ""
        lines.append("" if indent is None else line[indent:])
    return "\n".join(lines)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if script_of(page).strip()], ids=lambda page: page.name
)
def test_code_runs(page, tmp_path):
    script = tmp_path / f"page_{page.stem}.py"
    script.write_text(script_of(page), "utf-8")
    run_python(script, folder=tmp_path)


def test_links_lead_to_files():
    broken = [
        f"{page.relative_to(REPOSITORY)}: {target}"
        for page in [*PAGES, REPOSITORY / "benchmarks" / "README.md"]
        for target in re.findall(r"\]\(([\w./-]+\.\w+|[\w./-]+/)[#)]", page.read_text("utf-8"))
        if not (page.parent / target).exists()
    ]
    assert not broken
