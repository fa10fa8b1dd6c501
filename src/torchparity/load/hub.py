"""`hf:NAME`: a transformers model, with an example made from its configuration."""

import inspect
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

import torch
from torch import nn

from torchparity.core.errors import UsageError, one_line
from torchparity.core.trial import Example

_BATCH, _TOKENS, _DECODED = 2, 17, 7


def load(name: str, overrides: dict[str, Any]) -> tuple[nn.Module, Example | None]:
    """`overrides` change the configuration. No code from the repository is run."""

    def pretrained(kind: Any, config: Any, **options: Any) -> nn.Module:
        # By default transformers would fetch and run code from kernel repositories.
        options["use_kernels"] = bool(overrides.get("use_kernels"))
        return kind.from_pretrained(
            name, config=config, trust_remote_code=False, weights_only=True, **options
        )

    return _model(name, overrides, pretrained)


def build(name: str, overrides: dict[str, Any]) -> tuple[nn.Module, Example | None]:
    """Like `load`, from the configuration alone. No weights are fetched or read."""

    def untrained(kind: Any, config: Any, **options: Any) -> nn.Module:
        if hasattr(kind, "from_config"):
            return kind.from_config(config, trust_remote_code=False, **options).eval()
        return kind._from_config(config, **options).eval()

    return _model(name, overrides, untrained)


def _model(
    name: str, overrides: dict[str, Any], make: Callable[..., nn.Module]
) -> tuple[nn.Module, Example | None]:
    if find_spec("transformers") is None:
        raise UsageError('hf: models need transformers: pip install "torchparity[hf]"')
    import transformers

    try:
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
        config.update({"use_cache": False, **overrides})
        kind = getattr(transformers, (config.architectures or [""])[0], transformers.AutoModel)
        if not (isinstance(kind, type) and issubclass(kind, transformers.PreTrainedModel)):
            kind = transformers.AutoModel
        # These settings can name a kernel repository, whose code would be fetched and run.
        kernels = {k: overrides.get(k) for k in ("attn_implementation", "experts_implementation")}
        model = make(kind, config, dtype=torch.float32, **kernels)
    except Exception as error:
        if "trust_remote_code" in str(error):
            raise UsageError(
                f"hf:{name} needs code from its repository, which torchparity never runs; "
                "load it in a function of your own and pass file.py:function"
            ) from error
        raise UsageError(f"cannot load hf:{name}: {one_line(error)}") from error
    return model, _example(model)


def _example(model: Any) -> Example | None:
    config, main = model.config, model.main_input_name
    takes = inspect.signature(model.forward).parameters
    kwargs: dict[str, torch.Tensor] = {}
    composite = hasattr(config, "vision_config") and hasattr(config, "text_config")
    if main == "input_ids" or (composite and "input_ids" in takes):
        kwargs["input_ids"] = _ids(getattr(config, "text_config", config), _TOKENS)
        if "attention_mask" in takes:
            lengths = torch.tensor([[_TOKENS], [_TOKENS - 5]])
            kwargs["attention_mask"] = (torch.arange(_TOKENS) < lengths).long()
    two_towers = composite and hasattr(model, "get_text_features")
    if main == "pixel_values" or two_towers:
        kwargs["pixel_values"] = _image(_part(config, "vision_config", "encoder"))
    elif main == "input_features":
        frames = 2 * getattr(config, "max_source_positions", 100)
        kwargs[main] = torch.randn(1, getattr(config, "num_mel_bins", 80), frames)
    elif main == "input_values":
        kwargs[main] = torch.randn(_BATCH, 16_000)
    if kwargs and config.is_encoder_decoder and "decoder_input_ids" in takes:
        batch = len(next(iter(kwargs.values())))
        kwargs["decoder_input_ids"] = _ids(_part(config, "decoder"), _DECODED)[:batch]
    return Example("", (), kwargs) if kwargs else None


def _part(config: Any, *names: str) -> Any:
    return next((getattr(config, n) for n in names if getattr(config, n, None)), config)


def _ids(config: Any, length: int) -> torch.Tensor:
    """Ordinary tokens, and then the end token that classifiers look for."""
    size = config.vocab_size
    ids = torch.randint(size // 10, size - size // 10, (_BATCH, length))
    end = getattr(config, "eos_token_id", None)
    if isinstance(end, int) and end < size:
        ids[ids == end] = (end + 1) % size
        ids[:, -1] = end
    return ids


def _image(config: Any) -> torch.Tensor:
    size = getattr(config, "image_size", None) or 224
    sides = (size, size) if isinstance(size, int) else size
    return torch.randn(1, getattr(config, "num_channels", 3), *sides)
