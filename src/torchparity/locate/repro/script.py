"""The text of a reproduction."""

import re
import textwrap
from collections.abc import Iterator
from typing import Any

import torch

from torchparity._torch.autograd import version
from torchparity.core import copying
from torchparity.core.errors import one_line, root_cause
from torchparity.core.observe import enter_model, facet_of
from torchparity.core.reference import Reference
from torchparity.core.result import Culprit
from torchparity.core.trial import Example
from torchparity.locate.repro.pieces import Piece, is_misplaced
from torchparity.locate.repro.source import Source, Unwritable
from torchparity.targets.devices import PACKAGES
from torchparity.targets.graphs import dynamic_dimensions

_SHORT = 40
"""Lines. A longer script does without blank ones."""
_LEAVES = "[t for t in tree_leaves(output) if torch.is_tensor(t)]"


class Script:
    """Raises `Unwritable`."""

    def __init__(self, piece: Piece, culprit: Culprit) -> None:
        self._piece, self._trial, self._target = piece, piece.trial, piece.target
        self._last, self._source = piece.trial.examples[-1], Source()
        self._device = "meta" if is_misplaced(culprit) else str(piece.target.device)
        self._facet = facet_of(piece.answer.wrong[0].name) if piece.answer.wrong else "outputs"
        if piece.answer.backward:
            self._facet = "gradients"
        body = [self._build(), self._examples(), self._observe(), "\n".join(self._main())]
        self.stored = self._source.stored
        top = "\n".join([self._heading(culprit), *self._source.imports])
        self._parts = [top, *self._source.definitions, *body]

    def text(self) -> str:
        """It reads `stored` from the file of the same name that ends in `.pt`."""
        place = "DATA = __file__.removesuffix('.py') + '.pt'"
        text = "\n\n".join([self._parts[0], *[place] * bool(self.stored), *self._parts[1:]]) + "\n"
        return text if text.count("\n") <= _SHORT else re.sub("\n+", "\n", text)

    def _heading(self, culprit: Culprit) -> str:
        answer = self._piece.answer
        what = (
            f"raises {one_line(root_cause(answer.error))}" if answer.error else str(answer.wrong[0])
        )
        on = "meta" if self._device == "meta" else self._target.name
        text = f"{culprit.op or 'The module'} on {on}, torch {torch.__version__}: {what}"
        printable = "".join(c if c.isprintable() else " " for c in text)
        return "\n".join(f"# {line}" for line in textwrap.wrap(printable, 118, max_lines=2))

    def _build(self) -> str:
        module, source = self._trial.module, self._source
        if not self._last.kwargs and all(map(torch.is_tensor, self._last.args)):
            lines = list(source.building(module, "model"))
        else:
            lines = ["model = Call()", *source.building(module, "model.inner")]
            source.definitions.append(self._caller())
        mode = "" if module.training else ".eval()"
        if len(lines) == 1:
            return _function("build()", [f"return {lines[0].removeprefix('model = ')}{mode}"])
        return _function("build()", [*lines, f"return model{mode}"])

    def _caller(self) -> str:
        """Every backend takes a module whose arguments are tensors."""
        names = {name: f"a{number}" for number, name in enumerate(self._last.tensors())}
        marked = self._last.swapped(lambda name, _: _Text(names[name]))

        def spell(value: Any) -> str:
            if type(value) in (tuple, list):
                items = "".join(f"{spell(item)}, " for item in value)
                return f"[{items}]" if type(value) is list else f"({items})"
            if type(value) is dict:
                return f"{{{', '.join(f'{key!r}: {spell(item)}' for key, item in value.items())}}}"
            return value.text if isinstance(value, _Text) else self._source.spell(value)

        if not all(key.isidentifier() for key in marked.kwargs):
            raise Unwritable("a keyword of its call is not a name")
        given = [*map(spell, marked.args), *(f"{k}={spell(v)}" for k, v in marked.kwargs.items())]
        forward = _function(
            f"forward(self, {', '.join(names.values())})",
            [f"return self.inner({', '.join(given)})"],
        )
        return f"class Call(torch.nn.Module):\n{textwrap.indent(forward, '    ')}"

    def _examples(self) -> str:
        return _function(
            "examples()", [f"yield {self._arguments(e)}" for e in self._trial.examples]
        )

    def _arguments(self, example: Example) -> str:
        tensors = list(example.tensors().values())
        texts = []
        for place, tensor in enumerate(tensors):
            first, *later = (i for i, other in enumerate(tensors) if other is tensor)
            if place > first:
                texts.append(f"t{first}")
                continue
            text = self._source.spell(tensor)
            text += ".requires_grad_()" * (example.grad and tensor.requires_grad)
            texts.append(f"(t{first} := {text})" if later else text)
        return f"[{', '.join(texts)}]"

    def _observe(self) -> str:
        self._source.imports["from torch.utils._pytree import tree_leaves"] = None
        last, trial, reference = self._last, self._trial, Reference(self._trial)
        loop = ["torch.manual_seed(0)"] * reference.random
        if self._placing(on_target=True) or self._placing(on_target=False):
            loop.insert(0, "args = [place(a) for a in args]")
        if last.train is not None:
            count = len(trial.examples) - 1
            loop.append(
                f"call.train({last.train} if number == {count} else {trial.module.training})"
            )
        given = "*[a.clone() for a in args]" if last.grad and self._writes_arguments() else "*args"
        call = f"output = call({given})"
        precision = self._target.precision
        if precision and precision.how == "autocast" and self._target.lowers:
            kind = self._device.partition(":")[0]
            call = f"with torch.autocast({kind!r}, {precision.dtype}, enabled=lower): {call}"
        loop.append(call)
        if self._facet == "gradients":
            loop += [
                "roots = [t for t in tree_leaves(output) if getattr(t, 'requires_grad', False)]",
                "leaves = [t for t in [*args, *model.parameters()] if t.requires_grad]",
                "torch.manual_seed(1)",
                "upstream = [torch.randn(t.shape).to(t) for t in roots]",
                "output = torch.autograd.grad(roots, leaves, upstream, materialize_grads=True)",
            ]
        elif self._facet == "state":
            loop.append("output = [args, *model.parameters(), *model.buffers()]")
        result = _LEAVES
        if self._target.way.data_free:
            result = _LEAVES.replace("[t for", "[(t.shape, t.dtype, t.stride()) for")
        head = (
            "number, args in enumerate(examples())"
            if last.train is not None
            else "args in examples()"
        )
        lines = [f"for {head}:", *(f"    {line}" for line in loop), f"return {result}"]
        extras = ", place" * ("place(" in loop[0]) + ", lower=False" * ("=lower" in call)
        return "@torch.no_grad()\n" * (not last.grad) + _function(
            f"observe(model, call{extras})", lines
        )

    def _placing(self, on_target: bool) -> str:
        """The method calls that bring a module, or a floating tensor, to that side."""
        precision = self._target.precision
        if not on_target:
            return ".float()" * bool(
                precision and self._trial.dtypes & {torch.half, torch.bfloat16}
            )
        casts = precision and precision.how == "cast" and self._target.lowers
        cast = f".to({precision.dtype})" if precision and casts else ""
        return f".to({self._device!r})" * (self._device != "cpu") + cast

    def _place(self, on_target: bool) -> str:
        if not (self._placing(True) or self._placing(False)):
            return ""
        move = f".to({self._device!r})" * (on_target and self._device != "cpu")
        whole = self._placing(on_target)
        return f", lambda t: t{whole}" + f" if t.is_floating_point() else t{move}" * (whole != move)

    def _main(self) -> Iterator[str]:
        target, source = self._target, self._source
        yield from self._preparations()
        dynamic = dynamic_dimensions(self._trial.examples).values()
        shapes = [", ".join(f"{d}: torch.export.Dim.AUTO" for d in dims) for dims in dynamic]
        option = f", dynamic_shapes=[{', '.join(f'{{{s}}}' for s in shapes)}]" * any(shapes)
        recipe = target.way.recipe(option, source.spell)
        if recipe is None:
            raise Unwritable("this target cannot be written as a script")
        lower = ", lower=True" * bool(
            target.precision and target.precision.how == "autocast" and target.lowers
        )
        same = target.way.data_free  # it is compared with eager in the same precision
        yield f"model = build(){self._placing(same)}"
        yield f"expected = observe(model, model{self._place(same)}{lower * same})"
        made = f"model = build(){self._placing(True)}"
        if target.way.data_free:
            yield from recipe[:-1]
            yield f"with {recipe[-1]}:\n    {made}"
            yield f"    actual = observe(model, model{self._place(True)}{lower})"
            yield 'assert actual == expected, f"{actual}, but with data {expected}"'
            return
        yield made
        if any("args" in line for line in recipe):
            place = self._place(True).removeprefix(", ")
            first = f"map({place}, next(examples()))" if place else "next(examples())"
            yield f"args = tuple({first})"
        yield from recipe
        yield f"actual = observe(model, call{self._place(True)}{lower})"
        if wrong := self._piece.answer.wrong:
            rtol, atol = next((d.limit for d in wrong if d.limit), None) or (0.05, 0.05)
            options = f"rtol={rtol:.2g}, atol={atol:.2g}, equal_nan=True"
            options += ", check_dtype=False" * bool(target.precision)
            options += ", check_device=False" * (not target.on_cpu)
            yield f"torch.testing.assert_close(actual, expected, {options})"

    def _preparations(self) -> Iterator[str]:
        kind, precision = self._device.partition(":")[0], self._target.precision
        if kind == "sim":
            self._source.imports["import torchparity.sim"] = None
            yield "torchparity.sim.install()"
        elif kind in PACKAGES:
            self._source.imports[f"import {PACKAGES[kind]}"] = None
        elif kind == "cuda":
            tf32 = bool(precision and precision.how == "tf32")
            for library in ("cuda.matmul", "cudnn"):
                yield f"torch.backends.{library}.allow_tf32 = {tf32}"

    def _writes_arguments(self) -> bool:
        example = self._last.without_gradients()
        before = [version(tensor) for tensor in example.tensors().values()]
        with torch.no_grad():
            enter_model(copying.clone(self._trial.module), example)
        return before != [version(tensor) for tensor in example.tensors().values()]


class _Text:
    def __init__(self, text: str) -> None:
        self.text = text


def _function(signature: str, lines: list[str]) -> str:
    return "\n    ".join([f"def {signature}:", *lines])
