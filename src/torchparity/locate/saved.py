"""The search in a saved ONNX file, which cannot be exported again piece by piece.

One run shows all its values, and eager then runs in step with them. Where the two part, a value of
the file is tried in the place of eager's: if the ops that follow agree again, it was the wrong one.
"""

import math
import tempfile
from bisect import bisect_left
from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import groupby
from pathlib import Path

from torchparity.core.errors import Refused, one_line, root_cause
from torchparity.core.observe import Peek
from torchparity.core.result import Culprit, Layer
from torchparity.core.target import Target
from torchparity.core.trial import HALVES, Trial, type_name
from torchparity.locate.asking import CLEAR, Answer, Asker, is_clear
from torchparity.locate.saved_faults import Fault, Pursuit
from torchparity.locate.saved_hints import fit
from torchparity.locate.saved_shadow import Shadow
from torchparity.locate.saved_values import Values
from torchparity.locate.search import Extent
from torchparity.targets.onnx_file import SavedOnnx
from torchparity.targets.onnx_graph import Graph, Node
from torchparity.targets.onnx_inputs import Inputs
from torchparity.targets.onnx_outputs import Outputs
from torchparity.targets.onnx_runtime import run

_SAME = 2 * CLEAR
"""In units of the least noise: how far apart one op's results may be, on identical inputs."""
_OPTIMISER = "ONNX Runtime's graph optimiser"


class SavedSearch:
    """`best` is the best answer so far, for when time runs out."""

    def __init__(self, trial: Trial, target: Target, asker: Asker) -> None:
        assert isinstance(target.way, SavedOnnx)
        self._trial = replace(trial, examples=tuple(e for e in trial.examples if not e.grad))
        self._way, self._deadline = target.way, asker.deadline
        self._precision = target.precision.dtype if target.precision else None
        self._limit: float = _SAME
        self.best: Culprit | None = None
        self.extent: Extent = "model"
        self.complete = True
        """False if some op could not be checked on identical inputs."""

    def locate(self, failure: Answer, peek: Peek | None) -> None:
        """Find the cause of a failure of the trial's last call."""
        if failure.error:
            self._raised(root_cause(failure.error))
            return
        if not (self._precision or self._trial.dtypes & set(HALVES)):
            self._limit = max(_SAME, failure.clear_ratio)
        wrong = [difference.name for difference in failure.wrong]
        pursuit = self.pursuit(self._trial, self._way.graph, wrong)
        # Under a fixed tolerance, the least error may be the failure.
        sizes = [(d.ratio or 0) if d.kind == "value" else math.inf for d in failure.wrong]
        least = min(1000, *sizes) / 3
        if pursuit.error() > least:
            self._explain(pursuit)
            return
        detail = "the file is right when each node runs as it is written"
        self.best = Culprit("", None, "forward", stage=_OPTIMISER, detail=detail)
        with tempfile.TemporaryDirectory() as folder:
            self._way.runtime.optimise(self._way.path, path := Path(folder, "optimised.onnx"))
            pursuit = self.pursuit(self._trial, Graph(path), wrong)
            if pursuit.error() > least:
                self._explain(pursuit)
                self.best = replace(self.best, stage=_OPTIMISER)

    def confirm(self) -> None:
        """Check every op on identical inputs, where no kink can flip, for one that fails."""
        for count in range(1, len(self._trial.examples) + 1):
            trial = replace(self._trial, examples=self._trial.examples[:count])
            pursuit = self.pursuit(trial, self._way.graph)
            for fault in pursuit.faults():
                self.complete &= fault.alone is not None
                # The whole had its NaNs and infinities right, so an op's do no harm.
                if any(d.kind == "value" and is_clear(d) for d in fault.alone or ()):
                    self._blame(fault)
                    return
            self.complete &= pursuit.finished

    def pursuit(self, trial: Trial, graph: Graph, names: Collection[str] | None = None) -> Pursuit:
        """After the outputs with these names, or else after all that the file has."""
        values = self._values(trial, graph, graph.nodes)
        eager = Shadow(trial, values, {}, until=0)
        produced = {
            name: value
            for output in graph.outputs
            for name, value in values.all.items()
            if name == output or (output not in values.all and name.startswith(f"{output}."))
        }
        outputs = Outputs(eager.outputs, produced, self._way.options.rename)
        pairs = {n: other for n, other in outputs.pairs.items() if names is None or n in names}
        return Pursuit(trial, values, graph, eager.outputs, pairs, self._deadline)

    def _values(self, trial: Trial, graph: Graph, nodes: list[Node]) -> Values:
        example = trial.examples[-1]
        feed = Inputs(graph.inputs, trial.module, example, self._way.options.rename).feed(example)
        if nodes:
            session = self._way.runtime.literal_session(graph.exposed(nodes), graph.path.parent)
            feed |= run(session, feed)
        return Values(nodes, feed, self._limit, self._precision)

    def _explain(self, pursuit: Pursuit) -> None:
        faults: list[Fault] = []
        for fault in pursuit.faults():
            faults.append(fault)
            self._blame(faults[0])
        if len(faults) == 1 or not pursuit.finished:
            return
        # An op can be off without harm, and a lost epsilon can do harm without being off.
        enough = min(pursuit.error() / 3, 1000)
        indices = range(len(pursuit.shadow.moments))
        index = bisect_left(indices, True, key=lambda index: pursuit.error(index + 1) >= enough)
        cause = next((fault for fault in faults if fault.end.index == index), None)
        if index in indices and (cause := cause or pursuit.slight_fault(index)):
            self._blame(cause)

    def _blame(self, fault: Fault) -> None:
        self.best, self.extent = fault.culprit(self._trial.module), fault.extent

    def _raised(self, error: BaseException) -> None:
        """Find the node by bisection. Its inputs and its metadata tell which call that is."""
        if isinstance(error, Refused):
            return
        graph = self._way.graph

        def raises(count: int) -> bool:
            self._deadline.enforce()
            try:
                self._values(self._trial, graph, graph.nodes[:count])
            except Exception:
                return True
            return False

        count = bisect_left(range(1, len(graph.nodes) + 1), True, key=raises)
        if count == len(graph.nodes) or (not count and graph.nodes[0].op not in str(error)):
            return  # it is the file as a whole, as when its opset is too new
        node, values = graph.nodes[count], self._values(self._trial, graph, graph.nodes[:count])
        shadow = Shadow(self._trial, values, {})
        anchors = {
            n for n in shadow.matched if {n, *values.after([n], shadow.matched)} & {*node.inputs}
        }
        ranked = [
            ((fits.module, bool(anchors & shadow.anchors(moment)), *fits[1:]), -moment.index)
            for moment in shadow.moments
            if moment in shadow.open or moment.is_view  # a reshape has its input's values
            for fits in [fit(node, moment.place, graph.weights)]
        ]
        detail = f"in the file, {node} raises {one_line(error)}"
        score, index = max(ranked, default=((), 0))
        place = shadow.moments[-index].place
        if place and any(score):
            self.best = place.culprit(self._trial.module, detail)
        else:
            self.best = Culprit("", None, "forward", detail=detail)


def layers(trial: Trial, target: Target, asker: Asker, also: Collection[str]) -> Iterator[Layer]:
    """The innermost submodules, and those at the paths in `also`, in the order of their calls."""
    assert isinstance(target.way, SavedOnnx)
    trial = replace(trial, examples=tuple(e for e in trial.examples if not e.grad))
    pursuit = SavedSearch(trial, target, asker).pursuit(trial, target.way.graph)
    faults = {fault.blamed.index: fault for fault in pursuit.faults()}
    calls = ((moment.place.module, moment) for moment in pursuit.shadow.moments if moment.place)
    for path, group in groupby(calls, lambda call: call[0]):
        module, moments = trial.module.get_submodule(path), [moment for _, moment in group]
        if next(module.children(), None) is not None and path not in also:
            continue
        if wrong := [faults[moment.index] for moment in moments if moment.index in faults]:
            ratios = [fault.difference.ratio for fault in wrong if fault.difference]
            yield Layer(path, type_name(module), max(filter(None, ratios), default=None), True)
        else:
            ratio = max(min(m.twins.values(), default=0.0) for m in moments)
            yield Layer(path, type_name(module), ratio if moments[-1].twins else None)
