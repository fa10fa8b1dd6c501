"""What cannot be done without data, said with the op, the user's line and the way out."""

from torchparity.core.sites import current_site


class _Refusal(RuntimeError):
    def __init__(self, op: str, problem: str = "", way_out: str = "") -> None:
        self.op, self.site = op, current_site()
        where = f"\n  {self.site.file}:{self.site.line}   " if self.site else ""
        where += (self.site.source or "") if self.site else ""
        # Unpickling passes the finished message alone.
        super().__init__(f"{op} {problem}{where}\n{way_out}" if problem else op)


class DataDependentError(_Refusal):
    """An op needs values that a data-free tensor does not have."""


class NoRuleError(_Refusal, NotImplementedError):
    """Nothing says what an op would return."""


def needs_data(op: str) -> DataDependentError:
    return DataDependentError(
        op,
        "depends on the values in a tensor that holds no data.",
        "Compute this from shapes or from small integer or boolean tensors, which keep their "
        "values; use an op with a fixed result such as torch.where; or give the op a result with "
        "torchparity.register_rule.",
    )


def no_rule(op: str, why: str) -> NoRuleError:
    return NoRuleError(
        op,
        f"cannot run without data: {why}.",
        "Say what it returns with torchparity.register_rule.",
    )


def writes_real(op: str) -> DataDependentError:
    return DataDependentError(
        op,
        "would write a data-free tensor into a real one, which would keep its stale values.",
        "Create the destination inside `with MetaTensorMode():`, or wrap it in MetaTensor.",
    )
