"""A user's C++ class, from its files to a library that the runner can load."""

import difflib
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from torchparity.core.errors import UsageError
from torchparity.cpp import building
from torchparity.cpp.arguments import Construction
from torchparity.cpp.declarations import Class, Declarations, Signature, bare

_SPEC = re.compile(r"(.+?):((?:::)?\w+(?:::\w+)*(?:<[\w:<>\- ]*>)?)", re.DOTALL)
_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*["<]([^">\n]+)[">]', re.MULTILINE)
_MODULE = re.compile(r"Module|Cloneable|Impl\b")
_GUESSES = {
    r"optional<.*Tensor": "std::optional<at::Tensor>",
    r"vector<.*Tensor|TensorList": "std::vector<at::Tensor>",
    r"tuple<": "std::tuple<at::Tensor, at::Tensor>",
    r"vector<|ArrayRef": "std::vector<int64_t>",
    r"\bbool\b": "bool",
    r"\b(u?int\d*(_t)?|long|size_t)\b": "int64_t",
    r"\b(double|float)\b": "double",
    r"\bstring": "std::string",
    r"": "at::Tensor",
}
"""What to offer for a parameter of an overloaded `forward`, whose types C++ cannot be asked for."""

Arguments = Sequence[Any] | Mapping[str, Any]


@dataclass(frozen=True)
class Port:
    file: Path
    name: str
    sources: tuple[Path, ...] = ()
    flags: tuple[str, ...] = ()

    @staticmethod
    def named(spec: str) -> "Port":
        if not (match := _SPEC.fullmatch(spec)):
            raise UsageError(f"cpp={spec} does not name a class: write cpp=net.cpp:Net")
        return Port(existing(match[1]), match[2])

    @cached_property
    def _texts(self) -> dict[Path, str]:
        """The file, and the user's headers that it includes."""
        texts: dict[Path, str] = {}
        pending = [self.file]
        while pending:
            if (file := pending.pop()) in texts:
                continue
            try:
                texts[file] = file.read_text(encoding="utf-8-sig", errors="replace")
            except OSError as error:
                raise UsageError(f"cannot read {file}: {error.strerror}") from error
            folders = [file.parent, *building.folders_in(self.flags, ("-iquote", "-I"))]
            # Reading on into a library such as Eigen would take longer than the compiler does.
            is_own = file == self.file or file.parent == self.file.parent or "torch" in texts[file]
            for name in _INCLUDE.findall(texts[file]) if is_own else ():
                found = [path.resolve() for f in folders if (path := f / name).is_file()]
                pending += found[: not name.startswith(("torch/", "ATen/", "c10/"))]
        return texts

    @cached_property
    def known(self) -> Declarations:
        found = Declarations()
        for file, text in self._texts.items():
            found.read(text, str(file))
        return found

    @cached_property
    def root(self) -> Class | None:
        """None for a class that only the compiler can find, such as one that a macro makes."""
        if found := self.known.find(self.name) or self.known.find(f"{self.name}Impl"):
            return found
        word = bare(self.name).rpartition("::")[2]
        in_another_scope = any(cls.name in (word, f"{word}Impl") for cls in self.known.classes)
        if in_another_scope or not any(word in text for text in self._texts.values()):
            names = [cls.qualified.removesuffix("Impl") for cls in self.known.classes]
            near = difflib.get_close_matches(self.name, names, n=1, cutoff=0.4)
            hint = f"; did you mean {near[0]!r}?" if near else ""
            if self._is_complete:
                raise UsageError(f"{self.file.name} has no class {self.name}{hint}")
        return None

    @property
    def _is_complete(self) -> bool:
        """False if a header was not found, which the compiler will explain better."""
        quoted = re.findall(
            r'#[ \t]*include[ \t]*"(?!torch)([^"\n]+)"', "\n".join(self._texts.values())
        )
        return {Path(name).name for name in quoted} <= {file.name for file in self._texts}

    def build(
        self, candidates: Sequence[Arguments], kept: Callable[[str], Any]
    ) -> tuple[Path, list[Any], Arguments]:
        """The library, the values for its constructor, and which of the candidates these are."""
        construction = Construction(self.known, kept)
        for given in candidates:
            if (arguments := construction.of(self.root, given)) is not None:
                library = building.library(
                    self._glue(arguments), self.file, self.sources, self.flags
                )
                return library, construction.values, given
        signatures = self.root.constructors if self.root else []
        takes = " or ".join(f"({', '.join(p.name or p.type for p in s)})" for s in signatures)
        raise UsageError(
            f"the constructor of {self.name} takes {takes or 'unknown arguments'}, which "
            f"{candidates[0] or 'nothing'} does not fit: give a JSON list or object with --cpp-args"
        )

    def _glue(self, arguments: str) -> str:
        root = self.root
        spelled = f"::{root.qualified}" if root and not root.is_template else self.name
        spaces = root.namespaces if root else ()
        return building.rendered(
            "port.cpp.j2",
            classes=list(self._classes()),
            root=spelled,
            arguments=arguments,
            namespaces=spaces,
            scope="".join(f"::{space}" for space in spaces if space),
        )

    def _relevant(self) -> list[Class]:
        """Modules, what is declared beside them, and the structs that these hold or are given."""
        known = self.known
        bases = {
            c: " ".join(b for kin in known.lineage(c) for b in kin.bases) for c in known.classes
        }
        files = {self.file, *(Path(c.file) for c in known.classes if _MODULE.search(bases[c]))}
        found = [cls for cls in known.classes if Path(cls.file) in files]
        for cls in found:
            used = [*cls.fields, *(p for each in cls.constructors + cls.forwards for p in each)]
            named = dict.fromkeys([cls.outer, *(known.find(variable.type) for variable in used)])
            found += [other for other in named if other and other not in found]
        return found

    def _classes(self) -> Iterator[dict[str, Any]]:
        classes = self._relevant()
        for number, cls in enumerate(classes):
            outermost, inner = cls, ""
            while outermost.outer:
                outermost, inner = outermost.outer, f"::{outermost.name}{inner}"
            alias = [*filter(None, cls.namespaces), f"torchparity_{classes.index(outermost)}"]
            if not cls.is_template:
                scope = "::" + "::".join(alias)
                yield {**vars(cls), **self._members(cls, number), "scope": scope, "inner": inner}
        if not self.root or self.root.is_template:
            scope = "std::type_identity<torchparity::Root>"
            unseen = {"outer": None, "is_template": True, "scope": scope, "inner": ""}
            yield unseen | self._members(self.root or Class("", "", 0), len(classes))

    def _members(self, cls: Class, number: int) -> dict[str, Any]:
        fields = {f.name: f for known in self.known.lineage(cls)[::-1] for f in known.fields}
        signatures = [_guessed(each) for each in self.known.forwards(cls)]
        return {
            "number": number,
            "fields": fields.values(),
            "signatures": ", ".join(signatures or ["Parameters<at::Tensor>"]),
        }


def _guessed(signature: Signature) -> str:
    types = (next(t for p, t in _GUESSES.items() if re.search(p, each.type)) for each in signature)
    return f"Parameters<{', '.join(types)}>"


def existing(name: str) -> Path:
    path = Path(name).expanduser()
    if not path.is_file():
        raise UsageError(f"there is no file {name}")
    return path.resolve()
