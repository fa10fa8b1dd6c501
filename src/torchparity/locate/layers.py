"""The error of each layer alone, on eager's inputs."""

from collections.abc import Collection, Iterator

from torchparity.core.result import Layer
from torchparity.core.target import Target
from torchparity.core.trial import Trial, type_name
from torchparity.locate.asking import Asker
from torchparity.locate.modules import invocations


def layers(trial: Trial, target: Target, asker: Asker, also: Collection[str]) -> Iterator[Layer]:
    """The innermost submodules, and those at the paths in `also`, in the order of their calls."""
    root = invocations(trial)
    nodes = [node for node in [*root.finished(), root] if not node.children or node.path in also]
    for node, answer in asker.each(nodes, lambda n: n.trial(trial), lambda n: n.size, target):
        beyond = any(difference.ratio is None for difference in answer.wrong)  # as a NaN is
        wrong = bool(answer.wrong or answer.error)
        yield Layer(node.path, type_name(node.module), None if beyond else answer.ratio, wrong)
