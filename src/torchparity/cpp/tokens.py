"""C++ source as tokens, nested by their brackets, and the values of simple literals."""

import ast
import operator
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

_TOKEN = re.compile(
    r"""
      (?P<skip> //(?:\\\r?\n|[^\n])* | /\*.*?\*/
              | ^[ \t]*\#(?:\\\r?\n|/\*.*?\*/|[^\n])* | \n | [^\S\n]+ )
    | (?:u8|[uUL])?R"(?P<fence>[^\s()\\]{0,16})\(.*?\)(?P=fence)"
    | "(?:\\.|[^"\\\n])*"
    | \.?\d(?:[eEpP][+-]|'\w|[\w.])*
    | '(?:\\.|[^'\\\n])*'
    | \w+ | :: | -> | && | \|\| | [=!<+\-*/]= | .
    """,
    re.VERBOSE | re.DOTALL | re.MULTILINE,
)
_CLOSERS = {"(": ")", "[": "]", "{": "}"}
_WORDS = {"true": True, "false": False, "nullopt": None, "nullptr": None, "{}": None}
_ARITHMETIC = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul}
UNKNOWN: Any = ...
"""A value that Python cannot read."""


class Token(str):
    line: int

    def __new__(cls, text: str, line: int = 0) -> Self:
        token = super().__new__(cls, text)
        token.line = line
        return token


@dataclass(eq=False)
class Group:
    opener: str
    items: "list[Item]" = field(default_factory=list)


Item = Token | Group | str


def grouped(source: str) -> list[Item]:
    """Without comments and directives. Brackets that do not match are tolerated."""
    stack, line = [Group("")], 1
    for match in _TOKEN.finditer(source):
        text = match[0]
        if text in _CLOSERS:
            stack[-1].items.append(group := Group(text))
            stack.append(group)
        elif text in _CLOSERS.values():
            if _CLOSERS.get(stack[-1].opener) == text:
                stack.pop()
        elif not match["skip"]:
            stack[-1].items.append(Token(text, line))
        line += text.count("\n")
    return stack[0].items


def split(items: Sequence[Item]) -> list[list[Item]]:
    """At the commas that are outside template arguments."""
    parts: list[list[Item]] = [[]]
    depth = 0
    for index, item in enumerate(items):
        opens = item == "<" and ">" in items[index:]
        depth = max(0, depth + opens - (item == ">"))
        if item == "," and not depth:
            parts.append([])
        else:
            parts[-1].append(item)
    return [part for part in parts if part]


def spelled(items: Sequence[Item]) -> str:
    text = ""
    for item in items:
        if isinstance(item, Group):
            item = item.opener + spelled(item.items) + _CLOSERS[item.opener]
        text += " " * bool(re.fullmatch(r"\w\w", text[-1:] + item[:1])) + item
    return text


def literal(text: str) -> Any:
    """The value of an initialiser, or `UNKNOWN`. An enum is its name.

    >>> [literal(t) for t in ("1.0/8.0", "1e-5f", "torch::kMean", "std::nullopt", "{2,3}", "f(1)")]
    [0.125, 1e-05, 'kMean', None, [2, 3], Ellipsis]
    """
    last = text.rpartition("::")[2]
    if last in _WORDS or last == "Tensor()":
        return _WORDS.get(last)
    if re.fullmatch(r"torch::k[A-Z]\w*", text):
        return last
    if text[:1] + text[-1:] == "{}":
        parts = [literal(spelled(part)) for part in split(grouped(text[1:-1]))]
        return parts[0] if len(parts) == 1 else UNKNOWN if UNKNOWN in parts else parts
    if text.startswith("'"):  # a character, which may stand for a number or for a string
        return UNKNOWN
    if not text.startswith('"'):  # without digit separators and suffixes
        text = re.sub(r"(?<=\w)'(?=\w)", "", text)
        text = re.sub(r"(0[xX][\da-fA-F]+)[uUlL]*|(?<=[\d.])[fFuUlL]+\b", r"\1", text)
    try:
        return _evaluated(ast.parse(text, mode="eval").body)
    except (SyntaxError, ValueError, TypeError, ArithmeticError):
        return UNKNOWN


def _evaluated(node: ast.expr) -> Any:
    if not isinstance(node, ast.BinOp):
        return ast.literal_eval(node)
    left, right = _evaluated(node.left), _evaluated(node.right)
    if not {type(left), type(right)} <= {int, float}:
        raise TypeError
    if isinstance(node.op, ast.Div):
        return int(left / right) if type(left) is type(right) is int else left / right
    if type(node.op) not in _ARITHMETIC:
        raise TypeError
    return _ARITHMETIC[type(node.op)](left, right)
