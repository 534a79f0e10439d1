"""The names of a model's variables: the keys of its state_dict, less what wrappers put into them."""

from collections import defaultdict
from collections.abc import Collection, Mapping

from torch import nn

_COMPILED, _PARALLEL = "_orig_mod", "module"


def wrapped_by(module: object) -> str | None:
    """The attribute under which a wrapper has its module, if this is one."""
    if isinstance(module, nn.parallel.DistributedDataParallel | nn.DataParallel):
        return _PARALLEL
    return _COMPILED if _COMPILED in getattr(module, "_modules", ()) else None


def without_wrappers(key: str) -> str:
    """A guess for a key whose model is not at hand, since "module" may also be a model's own attribute."""
    return ".".join(word for word in key.split(".") if word not in (_COMPILED, _PARALLEL))


def _plain_name(model: nn.Module, key: str) -> str:
    words = []
    module: object = model
    for word in key.split("."):
        if word != wrapped_by(module):
            words.append(word)
        module = getattr(module, word, None)
    return ".".join(words)


def names_for(
    model: nn.Module, keys: Collection[str], prefix: str, stored: Collection[str]
) -> Mapping[str, str]:
    """The variable's name for each key. One that is `stored` under a name with a wrapper in it keeps that."""
    plain = {key: prefix + _plain_name(model, key) for key in keys}
    wrapped = defaultdict(list)
    for name in set(stored) - set(plain.values()):
        if name.startswith(prefix):
            wrapped[without_wrappers(name.removeprefix(prefix))].append(name)

    def name_for(key: str) -> str:
        literal = prefix + key.removeprefix(f"{_COMPILED}.")
        if literal in stored or plain[key] in stored:
            return literal if literal in stored else plain[key]
        others = [name for name in wrapped[without_wrappers(key)] if len(name) > len(plain[key])]
        return others[0] if len(others) == 1 else plain[key]

    return {key: name_for(key) for key in keys}
