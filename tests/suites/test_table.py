import pytest
from hypothesis import given
from hypothesis import strategies as st

from torchparity import Culprit, Difference, Result, UsageError
from torchparity.suites import markdown
from torchparity.suites.table import Table

TEXT = """\
# Our backend

<!-- torchparity parity table, format 1 -->

| case | sim | cuda+bf16 | notes |
| --- | --- | --- | --- |
| Conv | pass | pass | owned by the kernels team |
| Conv/odd | fail (output value): pads \\| wrong |  | see the tracker |
| Rnn | error: not written yet | pass |  |

Text after it.
"""


def outcome(case, status="pass", target="sim", name="output", reason="because"):
    differences = [Difference(name, "value", "")] * (status == "fail")
    culprit = Culprit("", "conv", "forward") if differences else None
    reason = "raised KeyError: 1" if status == "error" else reason
    return Result(case, target, status, reason, differences=differences, culprit=culprit)


def table(text=TEXT):
    return Table(markdown.parse(text))


@pytest.mark.parametrize(
    ("found", "complaint"),
    [
        (outcome("Conv/even"), None),
        (outcome("Conv/odd", "fail"), None),
        (outcome("Conv/odd", target="BF16+cuda"), None),
        (outcome("Rnn/any", "error"), None),
        (outcome("Conv/even", "fail"), "new failure"),
        (outcome("Conv/even", "skip"), "new failure"),
        (outcome("Conv/odd"), "passes unexpectedly"),
        (outcome("Conv/odd", "error"), "has changed"),
        (outcome("Conv/odd", "fail", name="grad.weight"), "has changed"),
        (outcome("Pool/any"), "no row"),
        (outcome("Conv/even", target="onnx"), "no entry for this target"),
    ],
)
def test_known_failures_are_strict(found, complaint):
    said = table().disagreement(found)
    assert said is None if complaint is None else complaint in said


def test_a_known_failure_needs_a_reason():
    bare = table(TEXT.replace("error: not written yet", "error"))
    assert "without a reason" in bare.disagreement(outcome("Rnn/any", "error"))


def test_an_update_keeps_what_people_wrote():
    parity = table()
    results = [outcome("Conv/even"), outcome("Conv/odd", "fail"), outcome("Rnn/any", "error")]
    parity.update(results, {"Conv", "Rnn"})
    assert parity.document.text() == TEXT
    parity.update([outcome("Conv/odd"), outcome("Conv/new", "fail", "onnx")], set())
    assert parity.document.text().splitlines()[4:] == [
        "| case | sim | cuda+bf16 | onnx | notes |",
        "| --- | --- | --- | --- | --- |",
        "| Conv | pass | pass | pass | owned by the kernels team |",
        "| Conv/odd |  |  |  | see the tracker |",
        "| Conv/new |  |  | fail (output value): conv, forward: because |  |",
        "| Rnn | error: not written yet | pass |  |  |",
        "",
        "Text after it.",
    ]


names = st.builds("{}{}".format, st.sampled_from("ABC"), st.sampled_from(["", "/1", "/2", "/a|*b"]))
outcomes = st.builds(
    outcome,
    names,
    st.sampled_from(["pass", "fail", "error", "skip"]),
    st.sampled_from(["sim", "onnx"]),
    st.sampled_from(["output", "grad.w"]),
    st.text(min_size=1).map("x{}x".format),
)
sweeps = st.lists(outcomes, min_size=1, unique_by=lambda r: (r.subject, r.target))


@given(st.lists(st.tuples(sweeps, st.sets(st.sampled_from("ABC"))), min_size=1, max_size=3))
def test_after_any_update_the_file_agrees_and_stays_put(history):
    text = markdown.Document().text()
    for results, whole in history:
        parity = table(text)
        parity.update(results, whole)
        text = parity.document.text()
        parity = table(text)
        assert [parity.disagreement(found) for found in results] == [None] * len(results)
        parity.update(results, whole)
        assert parity.document.text() == text


@pytest.mark.parametrize(
    "edit",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace(" | ", "   |   ").replace("---", ":------:"),
        lambda text: text.replace("\n| ", "\n").replace("tracker |", "tracker"),
        lambda text: text.replace("| Conv/odd |", "\n| `Conv/odd` |").replace("pass", "PASS"),
        lambda text: "| Case | Why it matters |\n|---|---|\n| Conv | x |\n\n" + text,
        lambda text: text + "\n| other | table |\n|---|---|\n| Conv | x |\n",
    ],
)
def test_files_as_people_save_them(tmp_path, edit):
    (tmp_path / "t.md").write_bytes(edit(TEXT).encode())
    parity = Table(markdown.read(tmp_path / "t.md"))
    assert parity.expected("Conv/odd", "sim").reason == "pads | wrong"
    assert parity.expected("Conv/odd", "cuda+bf16").status == "pass"
    assert parity.expected("Rnn/x", "sim").status == "error" and not parity.repeated_rows()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TEXT.replace("format 1", "format 2"), "newer torchparity"),
        ("# Notes\n", "not a parity table"),
        (TEXT.replace("\\|", "| | |"), ":8 has more cells"),
        (TEXT.replace("error:", "broken:"), "line 9"),
    ],
)
def test_refusals(text, message):
    with pytest.raises(UsageError, match=message):
        table(text).validate(["sim"])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_an_update_keeps_the_encoding_and_the_alignment(tmp_path, encoding):
    text = ("# Parité\n\n" + TEXT).replace(" | ", "   |  ").replace("---", ":----:")
    (path := tmp_path / "t.md").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    before, parity = path.read_bytes(), Table(markdown.read(path))
    parity.document.write(path)
    assert path.read_bytes() == before
    parity.update([outcome("Rnn", "pass", "sim")], ())
    parity.document.write(path)
    lines = zip(text.splitlines(), path.read_text(encoding).splitlines(), strict=True)
    assert [new[:5] for old, new in lines if old != new] == ["| Rnn"]
