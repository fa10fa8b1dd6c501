import json
from xml.etree import ElementTree

from hypothesis import given
from hypothesis import strategies as st

from torchparity import Culprit, Difference, Report, Result
from torchparity.core.result import Problem, SweepReport
from torchparity.report import junit
from torchparity.report.json import render


@given(st.text())
def test_any_text_stays_text(text):
    found = Result(
        text,
        "sim",
        "fail",
        text,
        [],
        {text: text},
        [Difference(text, "value", text)],
        Culprit(text, text, "forward"),
    )
    (case,) = ElementTree.fromstring(junit.render(Report([found])))[0]
    assert [child.tag for child in case] == ["failure", "system-out"]
    assert Result.from_fields(json.loads(render(Report([found])))["results"][0]) == found


def test_against_a_table_only_disagreements_fail():
    results = [
        Result("known", "sim", "error"),
        Result("cured", "sim", "pass"),
        Result("fine", "sim", "pass"),
    ]
    problems = [Problem("cured", "sim", "passes unexpectedly"), Problem("twin", "", "twice")]
    suite = ElementTree.fromstring(junit.render(SweepReport(results, problems, tabled=True)))[0]
    assert [[child.tag for child in case] for case in suite] == [
        ["skipped"],
        ["failure"],
        [],
        ["failure"],
    ]
    assert suite.attrib.items() >= {"tests": "4", "failures": "2", "errors": "0"}.items()
