import sys
from html.parser import HTMLParser

import numpy as np
import pytest

import sketch as sk

NAMES = ['</svg><script>alert("x")</script>', "back\\N & <b>\n\0\ud800é"]
SHOWN = [NAMES[0], "back\\N & <b>\\n\\x00\\ud800é"]
IMAGE = np.ones((2, 8, 8), "float32")


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.attributes, self.text = [], [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.text += data

    def values(self, *names):
        return [value for name, value in self.attributes if name in names]


@pytest.fixture(scope="module")
def workload():
    s = sk.WorkloadSketch()
    x = s.input(IMAGE.shape, "float32", "CHW", name=NAMES[0])
    pooled = sk.Pool2d("max", 2)(sk.relu(x))
    s.output(pooled - pooled.max(axis=0), NAMES[1])
    return s.compile(fuse=False)


def test_the_page_shows_the_plan_and_the_c(workload, tmp_path):
    path = workload.report(tmp_path / "new folder" / "plan.html")
    page = Page(path.read_text("utf-8"))
    assert page.tags.count("svg") == 1
    assert "kt" in page.values("class")
    for kernel in workload.kernels:
        assert all(text in page.text for text in (kernel.reason, kernel.source, *kernel.ops))
    # From the input, through relu and the pool; that feeds both max and subtract; then the output.
    assert page.values("class").count("edge") == 6


def test_the_page_is_self_contained_and_its_links_lead_somewhere(workload, tmp_path):
    page = Page(workload.report(tmp_path / "plan.html").read_text("utf-8"))
    links = page.values("href", "xlink:href", "src")
    assert len(links) >= len(workload.kernels)
    assert set(links) <= {f"#{name}" for name in page.values("id")}
    assert not {"script", "link", "img"} & set(page.tags)


def test_names_stay_text(workload):
    page = Page(workload._repr_html_())
    assert "script" not in page.tags
    assert all(name in page.text for name in SHOWN)


def test_the_profile_appears_once_taken(tmp_path):
    workload = sk.jit(sk.relu).workload(IMAGE)
    assert "GB/s" not in workload._repr_html_()
    workload.profile(IMAGE, repeats=1)
    assert "GB/s" in workload.report(tmp_path / "plan.html").read_text("utf-8")


def test_two_views_in_a_notebook_share_no_id(workload):
    first, second = (set(Page(workload._repr_html_()).values("id")) for _ in range(2))
    assert first and not first & second


def test_without_the_extra_a_notebook_still_shows_the_plan(workload, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    monkeypatch.setitem(sys.modules, "pygments", None)
    page = Page(workload._repr_html_())
    assert not {"svg", "script"} & set(page.tags)
    assert all(text in page.text for text in (*SHOWN, workload.kernels[0].source, "[report]"))
    with pytest.raises(sk.SketchError, match=r"workload-sketch\[report\]"):
        workload.report(tmp_path / "plan.html")


def test_a_workload_with_nothing_to_do_has_a_page():
    assert "0 B" in sk.jit(sk.relu).workload(IMAGE[:0])._repr_html_()


def test_a_bad_path_is_explained(workload, tmp_path):
    with pytest.raises(sk.SketchError, match="cannot write"):
        workload.report(tmp_path)
    with pytest.raises(sk.ValidationError, match="not a path"):
        workload.report(None)
