"""The second call: other values of the same kind as the user's example."""

import torch

from torchparity.core.trial import Example, is_inexact


def second_call(example: Example, seed: int) -> Example:
    """A tensor that is passed twice, as for self-attention, is still one tensor."""
    generator = torch.Generator().manual_seed(seed + 1)
    tensors = example.tensors()
    main = next(iter(tensors), None)

    def vary(name: str, tensor: torch.Tensor) -> torch.Tensor:
        dense = tensor.layout == torch.strided and not (tensor.is_nested or tensor.is_quantized)
        if not dense or not tensor.numel() or 0 in tensor.stride():
            return tensor
        values = _other_values(tensor, name == main, generator)
        twin = torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype)
        return twin.copy_(values.view(tensor.shape) if not tensor.dim() else values)

    varied = {id(tensor): vary(name, tensor) for name, tensor in reversed(tensors.items())}
    derived = example.swapped(lambda _, tensor: varied[id(tensor)])
    return Example("second call", derived.args, derived.kwargs)


def _other_values(tensor: torch.Tensor, main: bool, generator: torch.Generator) -> torch.Tensor:
    """`main` is true for the first argument, which is data however much it looks like a mask."""
    flat = tensor.reshape(-1)
    shuffled = flat[torch.randperm(len(flat), generator=generator)].view(tensor.shape)
    shrink = 0.7 + 0.3 * torch.rand(tensor.shape, generator=generator)
    if tensor.is_complex():
        return (shuffled * shrink).nan_to_num(0.0, 0.0, 0.0)
    low, high = flat.min(), flat.max()
    two_valued = bool(((flat == low) | (flat == high)).all())
    if main and is_inexact(tensor) and low == high and low.isfinite():
        return torch.rand(tensor.shape, generator=generator) * (low if low else 1)  # a placeholder
    if two_valued and (low == 0 or high == 0 or low == high or not is_inexact(tensor)):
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
