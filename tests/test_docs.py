"""The manual's code runs, its links lead somewhere, and its pages agree with their sources."""

import doctest
import re

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from docs import make_reference
from tests.scripts import REPOSITORY, run_python

PAGES = [
    REPOSITORY / "README.md",
    REPOSITORY / "CHANGELOG.md",
    REPOSITORY / "CONTRIBUTING.md",
    *sorted(REPOSITORY.glob("docs/*.md")),
]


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
@pytest.mark.slow
def test_code_runs(page, tmp_path):
    script = tmp_path / f"page_{page.stem}.py"
    script.write_text(script_of(page), "utf-8")
    run_python(script, folder=tmp_path)


def test_the_readmes_variance_is_right_on_bright_images():
    readme = {}
    exec(script_of(REPOSITORY / "README.md"), readme)
    noise = np.random.default_rng(0).standard_normal((40, 50))
    for level, deviation in [(0.5, 0.1), (250, 0.01), (60_000, 1), (60_000.3, 0), (65_535, 0.01)]:
        image = np.float32(level + deviation * noise)
        padded = np.pad(np.float64(image), 3, constant_values=np.nan)
        exact = np.nanvar(sliding_window_view(padded, (7, 7)), axis=(2, 3))
        variance = readme["local_variance"](image)
        assert variance.min() >= 0
        np.testing.assert_allclose(variance, exact, rtol=1e-6, atol=2e-15 * level**2)
    assert len(readme["local_variance"].workload(image).kernels) == 1


def table_after(page, heading):
    """Returns the rows of the first table after a heading, as lists of cells."""
    text = (REPOSITORY / page).read_text("utf-8").partition(f"\n## {heading}\n")[2]
    rows = re.search(r"(?m)^\|---.*\n((?:\|.*\n)+)", text)[1].splitlines()
    return [[cell.strip() for cell in row.strip("|").split("|")] for row in rows]


def test_the_readmes_speeds_are_those_of_the_performance_page():
    figures = {}
    for name, mean, lowest, other_shapes, _ in table_after("docs/performance.md", "Groups"):
        ratios = re.findall(r"([\d.]+)x", f"{lowest} {other_shapes}")
        figures[re.search(r"\w+", name)[0]] = [mean, f"{min(ratios, key=float)}x"]
    whole = {name: cells for name, *cells in table_after("docs/performance.md", "Whole programs")}
    columns = zip(whole["Later calls against NumPy"], whole["The lowest of those"], strict=True)
    figures["tuned"], figures["held-out"], _ = map(list, columns)
    jobs = table_after("docs/performance.md", "Objects and whole imaging jobs")
    figures["import"], figures["jit"] = jobs[0][1:3], jobs[1][1:3]
    order = ["import", "jit", "filters", "programs", "tuned", "held-out", "resize", "warps"]
    order += ["pool", "fused", "deconv", "conv", "models", "published", "quantized"]
    assert [row[1:] for row in table_after("README.md", "Speed")] == [figures[x] for x in order]


def test_the_reference_is_up_to_date():
    written = make_reference.PAGE.read_text("utf-8")
    assert written == make_reference.page(), "run `python -m docs.make_reference`"


def test_public_names_have_docstrings():
    assert not make_reference.undocumented()


def test_the_references_examples_give_what_they_show():
    text = re.sub(r"(?m)^ *```.*", "", make_reference.page())
    examples = doctest.DocTestParser().get_doctest(text, {}, "reference.md", None, 0)
    results = doctest.DocTestRunner().run(examples)
    assert results.attempted and not results.failed


def test_links_lead_to_files():
    broken = [
        f"{page.relative_to(REPOSITORY)}: {target}"
        for page in [*PAGES, REPOSITORY / "benchmarks" / "README.md"]
        for target in re.findall(r"\]\(([\w./-]+\.\w+|[\w./-]+/)[#)]", page.read_text("utf-8"))
        if not (page.parent / target).exists()
    ]
    assert not broken


def anchors_of(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text("utf-8"))
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_links_lead_to_headings():
    broken = [
        f"{page.relative_to(REPOSITORY)}: {target}#{anchor}"
        for page in PAGES
        for target, anchor in re.findall(r"\]\(([\w./-]*)#([\w-]+)\)", page.read_text("utf-8"))
        if anchor not in anchors_of(page.parent / target if target else page)
    ]
    assert not broken
