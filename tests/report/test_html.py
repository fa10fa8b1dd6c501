import json
import os
import re
import shutil
import subprocess
from dataclasses import replace
from html import unescape
from html.parser import HTMLParser

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from torchparity import Culprit, Difference, Report, Result, audit
from torchparity.contracts.summary import Audit
from torchparity.core.result import Layer, Map, Problem, SweepReport
from torchparity.report.html import fragment, render

MARKUP = "</script></title><!--part--><!--result--><img src=x onerror=alert(1)>\"'&amp;{{ 1 }}"
SOURCE = "class Pool:\n    def forward(self, x):\n        y = x < 1\n        return pool(y)\n"


class Parsed(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(page)

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data

    def classes(self, tag):
        return [attrs.get("class") for name, attrs in self.tags if name == tag]


def saying(text):
    """A failure with this text in every field."""
    culprit = Culprit(text, text, "forward", text, 1, *[text] * 4, [text], text, text, text)
    differences = [Difference(text, "value", text, text, 12.0, map=Map([2, 2], ["09", "10"]))]
    layers = [Layer(text, text, 12.0, True)]
    lists = [text], {text: text}, differences, culprit, [culprit], [text]
    return Result(text, text, "fail", text, *lists, layers=layers)


def of_each_kind(text):
    found = saying(text)
    problems = [Problem(text, text, text)]
    return Report([found]), SweepReport([found], problems, notes=[text]), Audit([found])


@pytest.fixture
def browser(tmp_path):
    """Loads a page, runs the body of a function in it, and returns what that returns."""
    program = next(filter(None, map(shutil.which, ["chromium", "chromium-browser"])), None)
    if program is None:
        pytest.skip("needs Chromium")
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-sync --dump-dom"
    flags += " --disable-background-networking --disable-component-update"
    flags += " --no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)

    def visit(page, script):
        driver = f"""<script>addEventListener("load", () => {{
            const all = (selector) => [...document.querySelectorAll(selector)];
            const set = (id, value) => Object.assign(document.getElementById(id), {{ value }})
                .dispatchEvent(new Event("input"));
            document.body.dataset.answer = JSON.stringify((() => {{ {script} }})());
        }})</script>"""
        (tmp_path / "page.html").write_text(page.replace("</body>", f"{driver}</body>"))
        command = [program, *flags.split(), f"--user-data-dir={tmp_path / 'profile'}"]
        command.append((tmp_path / "page.html").as_uri())
        done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True)
        return json.loads(unescape(re.search('data-answer="([^"]*)"', done.stdout)[1]))

    return visit


def test_a_check_shows_verdicts_and_the_line_in_context(tmp_path):
    (tmp_path / "model.py").write_text(SOURCE)
    culprit = Culprit("pool", "lt", "forward", str(tmp_path / "model.py"), 3, source="y = x < 1")
    results = [
        Result("net", "export", "pass", checked=["outputs"], unchecked={"state": "has none"}),
        Result("net", "onnx", "fail", "output differs", culprit=replace(culprit, repro="r.py")),
    ]
    page = render(Report(results))
    for text in ("state (has none)", "output differs", "return pool(y)", "model.py:3", "r.py"):
        assert text in Parsed(page).text
    assert re.findall("<mark.*?>(.*?)</mark>", page) == ["        y = x &lt; 1"]

    (tmp_path / "model.py").write_text("another\nprogram\naltogether\n")
    page = render(Report(results))
    assert "altogether" not in page and "y = x &lt; 1" in page


@pytest.mark.parametrize("count", [1, 7, 5000])
def test_the_culprit_is_marked_among_any_number_of_layers(count):
    layers = [Layer(f"b.{i}", "Block", [0.0, 0.7, None][i % 3]) for i in range(count)]
    layers[-1] = Layer("last", "Head", float("inf"), True)
    layers[count // 2] = Layer("b.bad", "Block", 4e5, True)
    culprit = Culprit("b.bad.inner", "gelu", "forward")
    page = Parsed(render(Report([Result("net", "onnx", "fail", culprit=culprit, layers=layers)])))
    bars = page.classes("rect")
    assert len(bars) == min(count, 300) and bars.count("wrong") == min(count, 2)
    assert page.classes("g") == ["marker"] and "culprit: b.bad" in page.text


@settings(max_examples=15)
@given(st.text(st.characters(), min_size=1) | st.just(MARKUP))
def test_any_text_stays_text(text):
    for report, plain in zip(of_each_kind(text), of_each_kind("plain"), strict=True):
        for show in (render, fragment):
            tags = [[tag for tag, _ in Parsed(show(r)).tags] for r in (report, plain)]
            assert tags[0] == tags[1] and show(report).encode()


def test_nothing_is_fetched():
    for report in of_each_kind("plain"):
        assert not re.search(r"https?:|url\(|@import|(src|href)=\\?\"(?!data:|#)", render(report))


def test_a_fragment_has_no_script_and_styles_only_itself():
    for report in (*of_each_kind("plain"), Report([]), SweepReport([])):
        part = fragment(report)
        assert {"script", "html", "body"}.isdisjoint(tag for tag, _ in Parsed(part).tags)
        styles = re.search("<style>(.*)</style>", part, re.DOTALL)[1]
        selectors = [s.strip() for rule in re.findall("([^{}]+){", styles) for s in rule.split(",")]
        assert all(s.startswith((".torchparity", "@media")) for s in selectors)


def test_an_audit_shows_the_constructor_at_fault():
    class Careless(nn.Module):
        def __init__(self, device=None, dtype=None):
            super().__init__()
            self.scale = nn.Parameter(torch.ones(3, dtype=dtype))

    marked = re.findall("<mark.*?>(.*?)</mark>", audit([Careless])._repr_html_())
    assert "torch.ones(3, dtype=dtype)" in marked[0]


def test_markup_stays_text_in_a_browser_and_the_map_is_drawn(browser):
    script = """
        const images = all("img"), text = document.querySelector(".result").textContent;
        const pen = document.createElement("canvas").getContext("2d");
        pen.drawImage(images[0], 0, 0);
        const opacity = pen.getImageData(0, 0, 2, 2).data.filter((_, i) => i % 4 == 3);
        return [images.length, all("#matrix tbody th")[0].textContent, text, [...opacity]];
    """
    images, subject, text, opacity = browser(render(of_each_kind(MARKUP)[1]), script)
    assert (images, subject) == (1, MARKUP) and text.count(MARKUP) > 20
    assert opacity == [0, 255, 95, 0]


def test_ten_thousand_results_can_be_filtered(browser):
    results = [
        Result(f"Case{case}/plain", target, "pass", checked=["outputs"])
        for case in range(2500)
        for target in ("export", "compile", "onnx", "sim")
    ]
    culprit = Culprit("", "gelu", "forward")
    results[9002] = replace(results[9002], status="fail", reason="differs", culprit=culprit)
    results.append(replace(results[0], status="error"))  # a subject that is listed twice
    page = render(SweepReport(results, [Problem("Case7/plain", "sim", "passes unexpectedly")]))
    assert len(page) < 500_000
    script = """
        const rows = () => all("#matrix > tbody > tr > th").map((cell) => cell.textContent);
        const seen = { first: rows().slice(0, 3), drawn: rows().length };
        all("#more")[0].click(); seen.more = rows().length;
        set("filter", "case2499/"); seen.name = rows();
        set("filter", "GELU"); seen.op = rows();
        all("#matrix .fail")[0].click(); seen.opened = all(".result .op")[0].textContent;
        set("filter", ""); set("status", "wrong"); seen.wrong = rows();
        set("target", "0"); seen.both = [rows(), all("#count")[0].textContent];
        return seen;
    """
    assert browser(page, script) == {
        "first": ["Case7/plain", "Case2250/plain", "Case0/plain"],
        "drawn": 200,
        "more": 400,
        "name": ["Case2499/plain"],
        "op": ["Case2250/plain"],
        "opened": "gelu",
        "wrong": ["Case2250/plain", "Case0/plain"],
        "both": [["Case0/plain"], "1 of 10,001 results"],
    }
