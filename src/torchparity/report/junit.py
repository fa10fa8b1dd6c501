"""JUnit XML, for the test views of CI systems."""

import re
from xml.etree import ElementTree as xml

from torchparity.core.result import Report, Result, SweepReport

_TAGS = {"fail": "failure", "error": "error", "skip": "skipped"}
_ILLEGAL = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


def render(report: Report) -> str:
    """One test case for each result. Against a table, only a disagreement is a failure."""
    sweep = report if isinstance(report, SweepReport) else SweepReport(report.results)
    problems = {(problem.subject, problem.target): problem.text for problem in sweep.problems}
    suite = xml.Element("testsuite", name="torchparity")
    for result in report.results:
        tag, message = _TAGS.get(result.status), result.reason
        if problem := problems.pop((result.subject, result.target), None):
            tag, message = "failure", problem
        elif sweep.tabled and tag:
            tag, message = "skipped", f"known: {result.reason}"
        _add(suite, result, tag, message)
    for (subject, target), problem in problems.items():
        _add(suite, Result(subject, target, "pass"), "failure", problem)

    suite.set("tests", str(len(suite)))
    for count, tag in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
        suite.set(count, str(len(suite.findall(f"*/{tag}"))))
    root = xml.Element("testsuites")
    root.append(suite)
    xml.indent(root)
    return _ILLEGAL.sub("\ufffd", xml.tostring(root, "unicode", xml_declaration=False)) + "\n"


def _add(suite: xml.Element, result: Result, tag: str | None, message: str) -> None:
    names = {"classname": result.subject, "name": result.target or "suite"}
    case = xml.SubElement(suite, "testcase", names, time=f"{result.seconds:.3f}")
    if tag:
        xml.SubElement(case, tag, message=message).text = "\n".join(result.explanation())
    if omissions := result.omissions():
        xml.SubElement(case, "system-out").text = "\n".join(f"not checked: {o}" for o in omissions)
