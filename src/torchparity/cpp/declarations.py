"""The classes that C++ source declares: their members, constructors and `forward`.

This reads names, not meaning. What it finds is only ever handed to the compiler in a form that is
harmless if it is wrong.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from torchparity.cpp.tokens import Group, Item, Token, grouped, spelled, split

_NOT_MEMBERS = {"using", "typedef", "friend", "enum", "static_assert", "operator"}
_ACCESS = {"public", "protected", "private"}
_QUALIFIERS = {"const", "volatile", "struct", "class", "typename", "unsigned", "signed"}
_BUILTIN = {"int", "long", "short", "char", "bool", "float", "double", "void", "auto"}
_MACRO = re.compile(r"[A-Z][A-Z_]+")
_NAME = re.compile(r"[^\W\d]\w*")


@dataclass(frozen=True)
class Variable:
    """A parameter or a data member. `default` is its initialiser as written."""

    name: str
    type: str
    default: str | None = None
    is_option: bool = False
    """Whether TORCH_ARG declares it."""

    @property
    def member(self) -> str:
        return self.name + "_" * self.is_option


Signature = tuple[Variable, ...]


@dataclass(eq=False)
class Class:
    name: str
    file: str
    line: int
    namespaces: tuple[str, ...] = ()
    """An anonymous one is an empty string."""
    outer: "Class | None" = None
    is_template: bool = False
    bases: list[str] = field(default_factory=list)
    fields: list[Variable] = field(default_factory=list)
    constructors: list[Signature] = field(default_factory=list)
    forwards: list[Signature] = field(default_factory=list)
    aliases: dict[str, str] = field(default_factory=dict)

    @property
    def qualified(self) -> str:
        scope = [self.outer.qualified] if self.outer else filter(None, self.namespaces)
        return "::".join([*scope, self.name])

    @property
    def required(self) -> list[str]:
        """The arguments that its shortest constructor cannot do without."""
        needs = ([p.name for p in each if p.default is None] for each in self.constructors)
        return min(needs, key=len, default=[])


@dataclass
class Declarations:
    classes: list[Class] = field(default_factory=list)
    aliases: dict[str, str] = field(default_factory=dict)
    """From `using`, `typedef` and TORCH_MODULE."""

    def read(self, source: str, file: str = "") -> "Declarations":
        self._scope(grouped(source), file, (), None)
        return self

    def find(self, spelling: str) -> Class | None:
        """The class that a type names, through aliases, and whatever its template arguments."""
        for _ in range(len(self.aliases) + 1):
            name = bare(spelling)
            named = [c for c in self.classes if f"::{c.qualified}".endswith(f"::{name}")]
            if named:
                return min(named, key=lambda found: len(found.qualified))
            scope, separator, last = name.rpartition("::")
            if last not in self.aliases:
                break
            spelling = self.aliases[last]
            if "::" not in bare(spelling):
                spelling = scope + separator + spelling
        return None

    def lineage(self, derived: Class) -> list[Class]:
        """A class, and then those of its bases that were read."""
        found = [derived]
        for known in found:
            found += [base for base in map(self.find, known.bases) if base and base not in found]
        return found

    def forwards(self, derived: Class) -> list[Signature]:
        return next((known.forwards for known in self.lineage(derived) if known.forwards), [])

    def _scope(
        self, items: list[Item], file: str, spaces: tuple[str, ...], owner: Class | None
    ) -> None:
        for statement in _statements(items):
            is_template = statement[0] == "template"
            statement = _without_template(statement)
            if not statement:
                continue
            head, body = statement[0], _first(statement, "{")
            if "namespace" in statement[:2] and body:
                words = statement[statement.index("namespace") + 1 : -1]
                names = [w for w in words if isinstance(w, str) and w not in ("::", "inline")]
                self._scope(body.items, file, (*spaces, *(names or [""])), None)
            elif head == "extern" and body and len(statement) == 3:
                self._scope(body.items, file, spaces, None)
            elif head in ("struct", "class") and body:
                self._class(statement, body, Class("", file, 0, spaces, owner, is_template))
            elif alias := _alias(statement):
                (owner or self).aliases[alias[0]] = alias[1]
            elif owner:
                _member(statement, owner)

    def _class(self, statement: list[Item], body: Group, found: Class) -> None:
        heading = statement[: statement.index(body)]
        end = heading.index(":") if ":" in heading else len(heading)
        words = [w for w in heading[1:end] if isinstance(w, Token) and w != "final"]
        # A specialisation or an out-of-line definition has no name of its own to be found by.
        if not words or not all(map(_NAME.fullmatch, words)):
            return
        found.name, found.line = str(words[-1]), words[-1].line
        found.is_template |= bool(found.outer and found.outer.is_template)
        for base in split(heading[end + 1 :]):
            found.bases.append(spelled([w for w in base if w not in (*_ACCESS, "virtual")]))
        self.classes.append(found)
        self._scope(body.items, found.file, found.namespaces, found)


def bare(spelling: str) -> str:
    """A type's name without its qualifiers and template arguments.

    >>> bare("const ::net::Options<2>&")
    'net::Options'
    """
    words = re.findall(r"[\w:]+", spelling.partition("<")[0])
    return "".join(word for word in words if word not in _QUALIFIERS).removeprefix("::")


def _statements(items: list[Item]) -> Iterator[list[Item]]:
    """Each ends at a semicolon, or with the body of a function or namespace."""
    statement: list[Item] = []
    for item, following in zip(items, [*items[1:], None], strict=False):
        if item == ":" and statement and statement[-1] in _ACCESS:
            ends, statement = True, statement[:-1]
        elif not (ends := item == ";"):
            statement.append(item)
            if isinstance(item, Group) and item.opener == "{":
                continues = following in (",", ";") or _first([following], "{")
                ends = not continues and "=" not in _without_template(statement)[:3]
        if ends and statement:
            yield statement
            statement = []
    if statement:
        yield statement


def _without_template(statement: list[Item]) -> list[Item]:
    if statement[0] != "template":
        return statement
    depth = 0
    for index, item in enumerate(statement):
        depth += (item == "<") - (item == ">")
        if item == ">" and not depth:
            return statement[index + 1 :]
    return []


def _first(items: "list[Item] | list[Item | None]", opener: str) -> Group | None:
    return next((item for item in items if isinstance(item, Group) and item.opener == opener), None)


def _alias(statement: list[Item]) -> tuple[str, str] | None:
    head, arguments = statement[0], _first(statement[1:2], "(")
    if head == "using" and statement[2:3] == ["="]:
        return str(statement[1]), spelled(statement[3:])
    if head == "typedef":
        return str(statement[-1]), spelled(statement[1:-1])
    if head in ("TORCH_MODULE", "TORCH_MODULE_IMPL") and arguments and arguments.items:
        name, *contained = map(spelled, split(arguments.items))
        return name, contained[0] if contained else f"{name}Impl"
    return None


def _member(statement: list[Item], owner: Class) -> None:
    if "TORCH_ARG" in statement[:-1]:
        _option(statement[statement.index("TORCH_ARG") + 1 :], owner)
        return
    if _MACRO.fullmatch(spelled(statement[:1])) and statement[0] != owner.name and statement[2:]:
        statement = statement[2 if _first(statement[1:2], "(") else 0 :]  # it has no semicolon
    declarators = split(statement)
    if not declarators or statement[0] in _NOT_MEMBERS or "operator" in statement:
        return
    left = declarators[0][: declarators[0].index("=")] if "=" in declarators[0] else declarators[0]
    if arguments := _first(left, "("):
        before = left[: left.index(arguments)]
        signature = tuple(_variable(p) for p in split(arguments.items) if p != ["void"])
        copies = len(signature) == 1 and bare(signature[0].type) == owner.name
        if before[-1:] == ["forward"]:
            owner.forwards.append(signature)
        elif before[-1:] == [owner.name] and "~" not in before:
            owner.constructors += [] if copies or "delete" in statement else [signature]
        return
    if "static" in left and "constexpr" not in left:  # it may have no definition to link with
        return
    first = _variable(declarators[0])
    others = (_variable([Token(first.type), *rest]) for rest in declarators[1:])
    owner.fields += [variable for variable in (first, *others) if variable.name]


def _option(rest: list[Item], owner: Class) -> None:
    if isinstance(rest[0], Group) and len(parts := split(rest[0].items)) > 1:
        value = rest[2:] if rest[1:2] == ["="] else rest[1:]
        name, kind = spelled(parts[-1]), ",".join(map(spelled, parts[:-1]))
        if _NAME.fullmatch(name):
            owner.fields.append(Variable(name, kind, spelled(value) or None, is_option=True))


def _variable(items: list[Item]) -> Variable:
    default = None
    if "=" in items:
        items, default = items[: items.index("=")], spelled(items[items.index("=") + 1 :])
    elif _first(items[-1:], "{"):
        items, default = items[:-1], spelled(items[-1:])
    items = [item for item in items if not _first([item], "[")]
    *kind, last = items or [Token("")]
    is_name = isinstance(last, str) and _NAME.fullmatch(last) and last not in _BUILTIN
    if (
        is_name
        and kind[-1:] != ["::"]
        and any(word not in _QUALIFIERS - {"unsigned"} for word in kind)
    ):
        return Variable(str(last), spelled(kind), default)
    return Variable("", spelled(items), default)
