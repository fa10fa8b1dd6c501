"""Writing a reproduction for each culprit, once it has been seen to fail."""

import io
import itertools
import re
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import torch

from torchparity.core.errors import OutOfTime, one_line, root_cause
from torchparity.core.files import create
from torchparity.core.result import Culprit
from torchparity.core.target import Target
from torchparity.core.trial import Trial
from torchparity.locate.asking import Asker
from torchparity.locate.repro.pieces import Piece, failing_pieces, is_misplaced, shrunk
from torchparity.locate.repro.script import Script
from torchparity.locate.repro.source import Unwritable


def reproduced(
    culprits: list[tuple[Culprit, Trial]], target: Target, asker: Asker, folder: Path
) -> tuple[list[Culprit], list[str]]:
    """The culprits with the paths of their scripts, and a note for each that has none."""
    found: list[Culprit] = []
    notes = []
    for culprit, trial in culprits:
        path = next((other.repro for other in found if other.is_like(culprit)), None)
        try:
            with asker.deadline.armed():
                path = path or _write(
                    _proven(culprit, trial, target, asker), culprit, target, folder
                )
        except OutOfTime:
            notes.append(f"no reproduction of {culprit.op}: it ran out of time")
        except Exception as error:
            reason = error if isinstance(error, Unwritable) else one_line(error)
            notes.append(f"no reproduction of {culprit.op or 'the fault'}: {reason}")
        found.append(replace(culprit, repro=path))
    return found, notes


def _proven(culprit: Culprit, trial: Trial, target: Target, asker: Asker) -> Script:
    if target.way.recipe("", repr) is None:
        raise Unwritable("the target needs files of its own, which already reproduce it")
    trouble = Unwritable("no piece of the model fails on its own")
    for piece in failing_pieces(culprit, trial, target, asker):
        try:
            Script(piece, culprit)  # before the time is spent on shrinking it
        except Unwritable as reason:
            trouble = reason
            continue
        small = shrunk(piece, asker)
        for candidate in [small, piece][: 1 + (small is not piece)]:
            script = Script(candidate, culprit)
            ending = _ending(script)
            if _is_the_fault(ending, candidate, culprit):
                return script
            last = ending.strip().rpartition("\n")[2][:200]
            trouble = Unwritable(f"as a script, it ends with {last or 'no error'}")
    raise trouble


def _ending(script: Script) -> str:
    """What the script writes to standard error, if it fails."""
    with tempfile.TemporaryDirectory(prefix="torchparity-") as folder:
        path = Path(folder, "repro.py")
        for name, content in _files(script, path.stem).items():
            path.with_name(name).write_bytes(content)
        done = subprocess.run(
            [sys.executable, "-P", path], cwd=folder, capture_output=True, stdin=subprocess.DEVNULL
        )
        return done.stderr.decode(errors="replace") if done.returncode else ""


def _is_the_fault(ending: str, piece: Piece, culprit: Culprit) -> bool:
    """Eager must have run, and the target must have gone wrong as it did in the check."""
    if "    expected = observe(" in ending:
        return False
    if is_misplaced(culprit):
        return "device" in ending.strip().rpartition("\n")[2].lower()
    if piece.answer.error:
        return type(root_cause(piece.answer.error)).__name__ in ending
    return "AssertionError" in ending and (
        "assert_close(actual" in ending or "assert actual" in ending
    )


def _files(script: Script, stem: str) -> dict[str, bytes]:
    files = {f"{stem}.py": script.text().encode()}
    if script.stored:
        torch.save(script.stored, data := io.BytesIO())
        files[f"{stem}.pt"] = data.getvalue()
    return files


def _write(script: Script, culprit: Culprit, target: Target, folder: Path) -> str:
    """Under a name that is free, or that holds this very script already."""
    base = "_".join(re.findall("[A-Za-z0-9]+", f"repro {target.name} {culprit.op or ''}"))[:80]
    folder.mkdir(parents=True, exist_ok=True)
    for number in itertools.count(1):
        stem = base if number == 1 else f"{base}_{number}"
        files = _files(script, stem).items()
        if all(create(folder / name, content) for name, content in reversed(files)):
            break
    return str(folder / f"{stem}.py")
