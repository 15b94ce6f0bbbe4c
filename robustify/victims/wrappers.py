"""Access to the model inside parallel, compiled, averaged and PEFT wrappers."""

from copy import deepcopy
from typing import Any

from torch import nn

_WRAPPER_CLASS_NAMES = frozenset(
    {"DataParallel", "DistributedDataParallel", "AveragedModel", "ModelEmaV2", "ModelEmaV3"}
)


def unwrap_model(model: nn.Module) -> nn.Module:
    """Remove the wrappers around `model` that do not change its outputs."""
    if has_base_class(model, "OptimizedModule"):  # torch.compile
        return unwrap_model(model.get_submodule("_orig_mod"))
    # A subclass overriding `forward` may change the outputs, so it is not unwrapped.
    forward_class = next(base for base in type(model).__mro__ if "forward" in vars(base))
    if forward_class.__name__ in _WRAPPER_CLASS_NAMES:
        return unwrap_model(model.get_submodule("module"))
    return model


def get_base_model(model: nn.Module) -> Any:
    """Return the model whose type identifies `model`, also through a PEFT wrapper.

    Call `unwrap_model(model)` for outputs: the PEFT wrapper applies prompt-learning adapters.
    """
    unwrapped_model: Any = unwrap_model(model)
    return (
        get_base_model(unwrapped_model.get_base_model())
        if _is_peft_model(unwrapped_model)
        else unwrapped_model
    )


def merge_adapters(model: Any) -> Any:
    """Return a copy of a PEFT `model` with its adapters merged; any other `model` unchanged.

    Prompt-learning adapters have no equivalent weights, so such a model is also unchanged.
    """
    if not _is_peft_model(model) or model.active_peft_config.is_prompt_learning:
        return model
    return deepcopy(model).merge_and_unload()


def _is_peft_model(model: nn.Module) -> bool:
    """Return whether `model` is a `peft.PeftModel`."""
    return has_base_class(model, "PeftModel")


def has_base_class(instance: object, class_name: str) -> bool:
    """Test `isinstance` by class name, which avoids importing an optional or slow library."""
    return any(base.__name__ == class_name for base in type(instance).__mro__)
