"""Which modules load_state_dict() has filled, so that an optimizer can say when it does not use their values.

A loaded tensor looks like one that was initialized, and PyTorch has hooks for loading only on single modules.
So importing this file wraps the method with which every module loads its own tensors. The wrapper changes
nothing.
"""

import functools
from collections.abc import Mapping
from typing import Any

from torch import nn
from torch.utils.weak import WeakIdKeyDictionary

_loaded = WeakIdKeyDictionary()  # by module: the names of its tensors
_load = nn.Module._load_from_state_dict


@functools.wraps(_load)
def _load_and_note(
    module: nn.Module, state_dict: Mapping[str, Any], prefix: str, *args: Any, **kwargs: Any
) -> None:
    _load(module, state_dict, prefix, *args, **kwargs)
    if keys := {key for key in module._parameters | module._buffers if prefix + key in state_dict}:
        _loaded.setdefault(module, set()).update(keys)  # type: ignore[no-untyped-call]


nn.Module._load_from_state_dict = _load_and_note  # type: ignore[assignment,method-assign]


def take_note(module: nn.Module, key: str) -> bool:
    """Whether that tensor was loaded since this was last asked."""
    keys = _loaded.get(module, set())  # type: ignore[no-untyped-call]
    was_loaded = key in keys
    keys.discard(key)
    return was_loaded
