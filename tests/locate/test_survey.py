import pytest
import torch
from kit import Apply
from torch import nn

from torchparity.core.attempt import Rules
from torchparity.core.errors import OutOfTime
from torchparity.core.trial import Example, Trial
from torchparity.core.world import Deadline
from torchparity.locate.asking import Asker
from torchparity.locate.search import Search
from torchparity.locate.survey import Survey
from torchparity.targets import names


def test_a_wrong_layer_stays_known_when_time_runs_out_inside_it(monkeypatch):
    def late(*_):
        raise OutOfTime

    monkeypatch.setattr(Search, "_inside", late)
    wrong = Apply(lambda _, x: x * (2 if x.dtype == torch.bfloat16 else 1))
    trial = Trial(nn.Sequential(nn.Tanh(), wrong), (Example("given", (torch.randn(4, 8),)),))
    survey = Survey(trial, names.parse("bf16"), Asker(Rules(), Deadline(None)))
    with pytest.raises(OutOfTime):
        survey.confirm()
    assert survey.best.module == "1"
