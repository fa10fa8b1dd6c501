"""What each op returns. Importing a family fills our own tables, and nothing of torch's."""

from torchparity.meta.rules import (  # noqa: F401
    attention,
    convolution,
    indexing,
    products,
    quantized,
    recurrent,
    scale_free,
    shaping,
    windows,
)
from torchparity.meta.rules.custom import register_rule

__all__ = ["register_rule"]
