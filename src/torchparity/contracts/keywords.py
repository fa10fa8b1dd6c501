"""The contract `unknown-kwarg`: a misspelt keyword is an error."""

from torchparity.contracts.building import RAISED, Recipe
from torchparity.contracts.findings import Outcome, Scope, about_class
from torchparity.contracts.watch import raised_at
from torchparity.core.errors import one_line

_UNKNOWN = "no_such_keyword"


def unknown_kwarg(recipe: Recipe, scope: Scope) -> Outcome:
    probe = f"{_UNKNOWN}=1"
    try:
        recipe.construct(**{_UNKNOWN: 1})
    except TypeError:
        return Outcome([probe])
    except RAISED as error:
        detail, site = f"is refused with {one_line(error)}, not a TypeError", raised_at(error)
    else:
        detail, site = "is accepted, so a misspelt keyword goes unnoticed", None
    return Outcome([probe], findings=[about_class(recipe, _UNKNOWN, detail, probe, site)])
