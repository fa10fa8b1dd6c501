"""What has been worked out, by op and argument layouts. A model has few distinct calls."""

from typing import Any

from torchparity.meta.layout import forget_layouts

PLANS: dict[tuple[Any, ...], Any] = {}
_MOST = 50_000


def remember(key: tuple[Any, ...], plan: Any) -> None:
    if len(PLANS) >= _MOST:
        forget()
    PLANS[key] = plan


def forget() -> None:
    PLANS.clear()
    forget_layouts()
