"""The exceptions, and one-line summaries of other people's."""

import re


class UsageError(ValueError):
    """The call was wrong, or the model does not run in eager. The command line exits 2."""


class Uncheckable(Exception):
    """Raised by a target that cannot check this trial. The result is a `skip`."""


class Refused(RuntimeError):
    """Raised by a captured model for an input that it was not built for, such as another size."""


class OutOfTime(BaseException):
    """A deadline passed. Not an `Exception`, which backends catch in order to try another way."""


def root_cause(error: BaseException) -> BaseException:
    """The error that a backend wrapped in its own."""
    while inner := error.__cause__ or getattr(error, "inner_exception", None):
        error = inner
    return error


def one_line(error: BaseException) -> str:
    text = re.sub(r"\x1b\[[0-9;]*m", "", str(error)).strip()
    # TorchScript's interpreter begins with a traceback.
    text = text.split("\n")[-1 if text.startswith("The following operation failed") else 0]
    if len(text) > 300:
        text = text[:297] + "..."
    return f"{type(error).__name__}: {text}" if text else type(error).__name__
