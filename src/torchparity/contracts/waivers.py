"""Intended exceptions, each with its reason."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase

from torchparity.contracts.findings import Finding
from torchparity.contracts.subjects import public_name
from torchparity.core.errors import UsageError

_TORCH = {
    "torch.ao.*:dtype:*scale*": "quantised modules keep float32 scales on purpose",
    "torch.ao.*FakeQuantize:dtype:zero_point": "a floating zero point is float32, like its scale",
}


@dataclass(frozen=True)
class Waiver:
    reason: str
    cls: str
    contract: str = "*"
    tensor: str = "*"

    def covers(self, subject: str, contract: str, finding: Finding) -> bool:
        """By the audited class, or by the class of the submodule that holds the tensor."""
        name = finding.difference.name
        ways = [(subject, name), (public_name(finding.owner), name.rpartition(".")[2])]
        return fnmatchcase(contract, self.contract) and any(
            fnmatchcase(f".{cls}", f"*.{self.cls}") and fnmatchcase(tensor, self.tensor)
            for cls, tensor in ways
        )


def parse(waivers: Mapping[str, str] | None, contracts: Collection[str]) -> list[Waiver]:
    """From `{"CLASS[:CONTRACT[:TENSOR]]": reason}`. The user's come before ours."""
    if not isinstance(waivers, Mapping | None):
        raise UsageError('waivers must be a dict, such as {"Net:dtype:scale": "the reason"}')
    parsed = []
    for key, reason in [*(waivers or {}).items(), *_TORCH.items()]:
        parts = key.split(":") if isinstance(key, str) else []
        if not 1 <= len(parts) <= 3 or not all(parts):
            raise UsageError(f"cannot read the waiver {key!r}: write CLASS[:CONTRACT[:TENSOR]]")
        if not isinstance(reason, str) or not reason.strip():
            raise UsageError(f"the waiver {key!r} needs a reason")
        waiver = Waiver(reason.strip(), *parts)
        if not any(fnmatchcase(contract, waiver.contract) for contract in contracts):
            raise UsageError(f"the waiver {key!r} names no contract: try {', '.join(contracts)}")
        parsed.append(waiver)
    return parsed
