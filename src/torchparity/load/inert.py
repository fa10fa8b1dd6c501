"""Stand-ins for what trainers pickle beside the weights: namespaces, paths, enums and the like.

torch's restricted unpickler is given these in place of the real classes, so nothing is imported
or run. A file that would call any other function is still refused.
"""

import pickle
import re
import sys
from collections import OrderedDict
from typing import Any

_DATA = re.compile(
    r"""pathlib(\._local)?\.\w*Path | datetime\.\w+ | collections\.\w+ | decimal\.Decimal
    | builtins\.(range|slice|frozenset|list|tuple|dict|int|float) | types\.SimpleNamespace
    | argparse\.Namespace | easydict\.EasyDict | numpy\.dtype
    | numpy\._?core\.(multiarray\.(scalar|_reconstruct)|numeric\._frombuffer)""",
    re.VERBOSE,
)
"""What pickle calls in order to make plain data."""
_NOT_DICTS = ("numpy.",)
"""Whose state is not a dict of attributes."""


class _StandIn(type):
    name: str

    def __call__(cls, *args: Any) -> Any:
        package, last = cls.name.partition(".")[0], cls.name.rpartition(".")[2]
        is_enum = last[:1].isupper() and [type(arg) for arg in args] in ([str], [int])
        if not (_DATA.fullmatch(cls.name) or (is_enum and package not in sys.stdlib_module_names)):
            raise pickle.UnpicklingError(f"it calls {cls.name}")
        return object.__new__(cls) if cls.name.startswith(_NOT_DICTS) else OrderedDict()  # type: ignore[arg-type]


class _Inert(metaclass=_StandIn):
    def __new__(cls, *_: Any) -> Any:
        return OrderedDict()  # on which the unpickler is willing to set both items and attributes

    def __setstate__(self, _: Any) -> None:
        pass


def stand_in(name: str) -> type:
    """For the class or function with this dotted name."""
    return _StandIn("Inert", (_Inert,), {"name": name})
