"""The search for the op that makes a compiler or exporter crash: each question gets a fork."""

import os

import torch

from torchparity.core.attempt import Outcome, Rules
from torchparity.core.process import Died
from torchparity.core.result import Culprit
from torchparity.core.target import Target
from torchparity.core.trial import Trial
from torchparity.core.world import Deadline
from torchparity.locate.asking import Answer, Asker
from torchparity.locate.search import Search

_CRASH = Died("a crash of the process")


def crash_culprit(trial: Trial, target: Target, seconds: float) -> Culprit | None:
    """Only in a process that has run no backward pass and one thread, or a fork cannot compute."""
    assert torch.get_num_threads() == 1
    asker = _Forking(Rules(), Deadline(seconds))
    if not asker.one(trial, target).error:
        return None
    search = Search(trial, target, asker)
    search.locate(Answer(error=_CRASH), None)
    return search.best


class _Forking(Asker):
    def _attempt(self, trial: Trial, target: Target, thorough: bool) -> Outcome | None:
        self.deadline.enforce()
        if (child := os.fork()) == 0:
            try:
                super()._attempt(trial, target, thorough)
            finally:
                os._exit(0)
        return Outcome(error=_CRASH if os.waitpid(child, 0)[1] else None)
