"""The second call: other values of the same kind as the user's example."""

import torch

from torchparity.core.trial import Example, is_inexact
from torchparity.verdict.probes.probe import derived, holding, is_dense


def second_call(example: Example, seed: int) -> Example:
    """A tensor that is passed twice, as for self-attention, is still one tensor."""
    generator = torch.Generator().manual_seed(seed + 1)
    dense = [tensor for tensor in reversed(example.tensors().values()) if is_dense(tensor)]
    main = next(iter(example.tensors().values()), None)

    def vary(tensor: torch.Tensor) -> torch.Tensor:
        return holding(tensor, _other_values(tensor, tensor is main, generator))

    return derived(example, "second call", vary, dense)


def is_mask(tensor: torch.Tensor) -> bool:
    """Whether it has at most two values, as a mask of any type does."""
    if tensor.is_complex():
        return False
    low, high = tensor.min(), tensor.max()
    two_valued = bool(((tensor == low) | (tensor == high)).all())
    return two_valued and bool(low == 0 or high == 0 or low == high or not is_inexact(tensor))


def _other_values(tensor: torch.Tensor, main: bool, generator: torch.Generator) -> torch.Tensor:
    """`main` is true for the first argument, which is data however much it looks like a mask."""
    flat = tensor.reshape(-1)
    shuffled = flat[torch.randperm(len(flat), generator=generator)].view(tensor.shape)
    shrink = 0.7 + 0.3 * torch.rand(tensor.shape, generator=generator)
    if tensor.is_complex():
        return (shuffled * shrink).nan_to_num(0.0, 0.0, 0.0)
    low, high = flat.min(), flat.max()
    if main and is_inexact(tensor) and low == high and low.isfinite():
        return torch.rand(tensor.shape, generator=generator) * (low if low else 1)  # a placeholder
    if is_mask(tensor):
        return shuffled if main and tensor.dim() < 2 else _other_mask(tensor)
    if not is_inexact(tensor) or bool((flat == flat.round()).all()):
        rows = torch.atleast_1d(tensor)
        ascending = bool((rows[..., 1:] >= rows[..., :-1]).all())  # offsets, positions, lengths
        descending = bool((rows[..., 1:] <= rows[..., :-1]).all())
        return tensor if (ascending or descending) and not main else _other_ids(tensor, generator)
    if not (low.isfinite() and high.isfinite()):
        finite = flat[flat.isfinite()]
        if not main or not len(finite):  # a bias with masked places, which must stay masked
            return (tensor * shrink).nan_to_num(0.0, torch.inf, -torch.inf)
        low, high = finite.min(), finite.max()
    # Shrinking towards the value nearest to zero keeps signs and bounds, and moves every statistic.
    anchor = torch.zeros_like(low).clamp(low, high)
    return (anchor + (shuffled - anchor) * shrink).nan_to_num(*[anchor.item()] * 3)


def _other_ids(ids: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
    """Padding and markers keep their places in each row, and the rows move as a mask's do."""
    ids = torch.atleast_1d(_other_mask(ids)).clone()
    values, counts = ids.unique(return_counts=True)
    at_an_end = torch.isin(values, ids[..., [0, -1]])
    special = values[(values == 0) | (values == -100) | (at_an_end & (counts > 1))]
    free = ~torch.isin(ids, special)
    ids[free] = ids[free][torch.randperm(int(free.sum()), generator=generator)]
    return ids


def _other_mask(mask: torch.Tensor) -> torch.Tensor:
    """Whole rows change places, so each is as valid as before. A square mask may be causal."""
    if mask.dim() < 2 or (mask.dim() == 2 and mask.shape[0] == mask.shape[1]):
        return mask
    return mask.roll(1, 0)
