"""The `weight` of an embedding: a Parameter that stands for a table.

To PyTorch's C++ side it is an empty tensor, which ties lookups into the autograd graph and never gets a
gradient there. So DistributedDataParallel has nothing of it to average. To Python it has the table's shape,
and __torch_function__ sorts every operation on it into one of four kinds:

- Those on the Parameter itself, such as requires_grad_(), reach the empty tensor.
- Those that need only the shape, such as zeros_like(), get a tensor of that shape.
- Those that overwrite it whole, as most of torch.nn.init does, get a new tensor, which becomes the rows.
- All others get a copy of the table. Rows notices what is written to that, and gradients flow back from it.

`grad` has a row for each distinct id that was looked up. So whatever PyTorch does to the gradients of
`model.parameters()`, such as clipping, unscaling and zero_grad(), it does to those of the rows too.
"""

import copy
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map_only

from psclient import InvalidError, MisuseError
from psclient.torch._gradient import RowGradient
from psclient.torch._rows import Rows
from psclient.torch._staging import stream_of

_ON_ITSELF = {
    *"__get__ __set__ __dir__ __hash__ requires_grad_ retain_grad share_memory_ dim ndimension".split(),
    *"data_ptr untyped_storage storage storage_offset stride element_size get_device _is_view".split(),
    *"is_complex is_conj is_contiguous is_floating_point is_inference is_neg is_pinned is_shared".split(),
}
_ON_ITS_SHAPE = {
    *"size numel nelement __len__ new new_empty new_full new_ones new_tensor new_zeros".split(),
    *"empty_like full_like ones_like rand_like randn_like zeros_like".split(),
}
_OVERWRITING = set("constant_ copy_ fill_ kaiming_uniform_ normal_ uniform_ zero_ eye".split())
_AVERAGING = set("add sub mul div true_divide lerp to float __rsub__".split())
_IN_PLACE = set("__setitem__ __iadd__ __isub__ __imul__ __idiv__ __itruediv__ __ipow__".split())
_HOOKING = {"register_hook", "register_post_accumulate_grad_hook"}
_aten = torch.ops.aten


class Lookup(torch.autograd.Function):
    """Makes `rows` depend on the weight, which gets their gradient for the `ids` that are `trained`."""

    @staticmethod
    def forward(context: Any, weight: "Weight", rows: Tensor, ids: Tensor, trained: Tensor | None) -> Tensor:
        context.target = weight.rows, ids, trained
        return rows.to(weight.rows.device)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[None, ...]:
        (rows, ids, trained), gradient = context.target, gradients[0].detach()
        if trained is not None:
            ids, gradient = ids[trained], gradient[trained.to(gradient.device)]
        if len(ids):
            rows.gradient.add((ids, gradient.contiguous()), context.next_functions[0][0])
        # Autograd waits only for the streams of gradients that it accumulates, and this one goes past it.
        if (stream := stream_of(gradient)) is not None:
            stream.synchronize()
        return None, None, None, None


class Weight(nn.Parameter):
    """`data` and detach() give the table's copy, or an *alias*: a Weight that leaves reading for later."""

    rows: Rows
    is_alias = False
    is_result = False  # an alias that came of averaging, and has no values
    n_writes = 0  # in place
    given: "weakref.ref[Tensor] | None" = None  # the Parameter that was assigned in its place

    def __new__(cls, rows: Rows, requires_grad: bool = True) -> "Weight":
        empty = torch.empty(0, rows.width, dtype=torch.float32, device="cpu")
        weight: Weight = Tensor._make_subclass(cls, empty, requires_grad)
        weight.rows = rows
        weight.move(rows.device)
        return weight

    def __init__(self, rows: Rows, requires_grad: bool = True) -> None:
        pass

    def __reduce_ex__(self, protocol: Any) -> Any:
        return Weight, (self.rows, self.requires_grad)

    def __deepcopy__(self, memo: dict[Any, Any]) -> "Weight":
        return Weight(copy.deepcopy(self.rows, memo), self.requires_grad)

    def __repr__(self, **options: Any) -> str:  # type: ignore[override]
        return f"<weight of a psclient.torch embedding: {self.rows.count or 'any'} rows of {self.rows.width}>"

    def move(self, device: torch.device) -> None:
        """There are no values to leave out, so the meta device is taken for the CPU."""
        with torch._C.DisableTorchFunctionSubclass():
            empty = torch.empty(
                0, self.rows.width, dtype=torch.float32, device="cpu" if device.type == "meta" else device
            )
            if empty.is_cpu or empty.is_cuda:  # DistributedDataParallel wants all parameters on one device
                Tensor.data.__set__(self, Tensor._make_subclass(Weight, empty))  # type: ignore[attr-defined]
        if empty.device != self.rows.device:
            self.rows.gradient.move(empty.device)
            if self.rows.local:
                self.rows.local.move(empty.device)
        self.rows.device = empty.device

    # ---- What it is to Python ----

    shape: Any = property(lambda self: torch.Size([self.rows.count or 1, self.rows.width]))
    device: Any = property(lambda self: self.rows.device)
    dtype: Any = property(lambda self: self.rows.dtype)
    nbytes: Any = property(lambda self: self.shape.numel() * self.dtype.itemsize)
    T: Any = property(lambda self: self.t())
    mT = H = mH = T  # noqa: N815
    real: Any = property(lambda self: self[:])
    ids = None  # torch.distributed.checkpoint looks up each key of a state_dict as attributes

    @property
    def grad(self) -> Tensor | None:
        total = None if self.is_alias else self.rows.gradient.sum()
        return total[1] if total else None

    @grad.setter
    def grad(self, gradient: Tensor | None) -> None:
        self.rows.gradient.set(gradient)

    @property
    def data(self) -> Tensor:
        return self.detach()

    @data.setter
    def data(self, values: Tensor) -> None:
        """`weight.data *= 2` assigns what it has just changed."""
        if isinstance(values, Weight):
            is_own = values.rows is self.rows and not values.is_result
        else:
            is_own = self.rows.local is not None and self.rows.local.is_shown_by(values)
        if not is_own:
            self.set_to(values)

    def detach(self) -> Tensor:  # type: ignore[override]
        rows = self.rows
        has_no_copy = self.is_result or rows.count is None or not rows.has_values or rows.follows
        # An averaged model detaches every parameter in every step. And an alias refuses a write while there
        # is a gradient, which an ordinary tensor cannot.
        is_lazy = (rows.table and rows.copies) or rows.gradient.terms
        return self._alias() if has_no_copy or is_lazy else rows.dense()

    def _alias(self, is_result: bool = False) -> "Weight":
        alias = Weight(self.rows, requires_grad=False)
        alias.is_alias, alias.is_result = True, is_result or self.is_result
        return alias

    def set_to(self, values: Tensor) -> None:
        """As when torch.nn's is given other memory, views of the old values keep those."""
        if self.rows.count is not None and values.shape != self.shape:
            raise InvalidError(
                f"{self.rows.name()} has the shape {list(self.shape)}, not {list(values.shape)}; for another "
                "shape, make a new embedding"
            )
        with torch.no_grad():
            _check_writable(self, is_initializer=False)
            if self.rows.count is None:
                self.copy_(values)
            elif not (isinstance(values, Weight) and values.is_result and self.rows.follows):
                self.rows.overwrite(values.clone(), keeps_views=False)

    # ---- Operations ----

    @classmethod
    def __torch_function__(
        cls,
        function: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        name, kwargs = function.__name__, kwargs or {}
        with torch._C.DisableTorchFunctionSubclass():
            if name == "requires_grad_" and args[0].is_alias:
                raise MisuseError(f"{args[0].rows.name()} cannot become another Parameter; clone() it first")
            if name in _ON_ITSELF or function is torch.autograd.backward:
                return function(*args, **kwargs)
            if function is torch.autograd.grad:
                return _capture_gradients(*args, **kwargs)

            if name in _ON_ITS_SHAPE:
                return _run(function, args, kwargs, Weight._blank)
            finds_accumulator = name == "view_as" and args[0] is args[1] and torch.is_grad_enabled()
            if name in _HOOKING or finds_accumulator:  # as apply_optimizer_in_backward() does, to hook that
                raise MisuseError(
                    "the weight of a psclient.torch embedding takes no hooks, and no optimizer in "
                    "backward; give it to an optimizer of psclient.torch, and hook the module's output"
                )
            if targets := list(_written(name, args, kwargs)):
                return _write(function, targets, args, kwargs)
            weights = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Weight)]
            if (
                name == "to"
                and args[0] is weights[0]
                and args[0].is_alias
                and [*args[1:], *kwargs.values()] == [args[0].device]
            ):
                return args[0]
            if name in _AVERAGING and _is_averaging(weights):
                return weights[0]._alias(is_result=True)
            is_same_shape = name == "view_as" and args[0] is weights[0] and args[1].shape == args[0].shape
            if is_same_shape and not args[0].rows.has_values:  # as in torch.nn.init.orthogonal_()
                return args[0]._alias()
            return _run(function, args, kwargs, Weight._values)

    @classmethod
    def __torch_dispatch__(
        cls, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        """What C++ does without asking __torch_function__. torch.tensor(weight) comes this way."""
        if function in (_aten.detach.default, _aten.alias.default):
            return args[0]._alias()
        if function in (_aten._to_copy.default, _aten.clone.default):
            return function(args[0]._copy(), *args[1:], **kwargs or {})
        with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunctionSubclass():
            return function(*args, **kwargs or {})

    def _blank(self) -> Tensor:
        return torch.zeros((), dtype=self.dtype, device=self.device).expand(self.shape)

    def _copy(self) -> Tensor:
        if self.is_result and self.rows.count is not None:
            raise MisuseError(
                "a copy of a model reads the live tables, so it cannot be compared or averaged with them; "
                "for a copy with all rows, use psclient.torch.materialize(model)"
            )
        return self.rows.dense()

    def _values(self) -> Tensor:
        values, rows = self._copy(), self.rows
        if not (self.requires_grad and torch.is_grad_enabled()):
            return values

        def on_gradient(gradient: Tensor) -> Tensor:
            rows.create_shown_zeros()
            return gradient.clone()  # others may have it

        result: Tensor = Lookup.apply(self, values, torch.arange(len(values), device="cpu"), None)
        result.register_hook(on_gradient)  # type: ignore[no-untyped-call]
        return result


def _is_averaging(weights: list[Weight]) -> bool:
    """Whether arithmetic on these can only be meant for an averaged model, which drops the result."""
    is_mixed = len(weights) > 1 and any(weight.rows.follows for weight in weights)
    return is_mixed or any(weight.is_result or weight.rows.count is None for weight in weights)


def _written(name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Iterator[Weight]:
    places = [kwargs.get("out")]
    if name in _IN_PLACE or (name.endswith("_") and not name.endswith("__")) or kwargs.get("inplace"):
        places.append(args[0] if args else kwargs.get("tensor"))
    return (leaf for leaf in tree_leaves(places) if isinstance(leaf, Weight))


def _run(
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    replace: Callable[[Weight], Tensor],
) -> Any:
    given, named = tree_map_only(Weight, replace, (args, kwargs))
    return function(*given, **named)


def _check_writable(weight: Weight, is_initializer: bool) -> None:
    if weight.requires_grad and torch.is_grad_enabled() and not is_initializer:
        raise RuntimeError("a leaf Variable that requires grad is being used in an in-place operation.")
    if weight.rows.gradient.terms:
        raise MisuseError(
            f"{weight.rows.name()} cannot be written to between backward() and the step, and only the "
            "optimizers of psclient.torch can train it; if the gradient is not needed, call zero_grad() "
            "first"
        )


def _ignores_averaging(weight: object) -> bool:
    """A copy that reads a live table does. One with its own rows but no number of them goes back to that."""
    if not isinstance(weight, Weight):
        return False
    rows = weight.rows
    if rows.count is None and rows.original and rows.original.source:
        rows.local = None
    if rows.follows:
        rows.source_for_reading()  # which warns
    return rows.follows or weight.is_result


def _write(
    function: Callable[..., Any], targets: list[Weight], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    """Runs an operation that writes to `targets`."""
    name, target = function.__name__, targets[0]
    for each in targets:
        _check_writable(each, is_initializer="tensor" in kwargs)
        each.n_writes += 1
    if name.startswith("_foreach_"):
        kept = [place for place, each in enumerate(args[0]) if not _ignores_averaging(each)]
        args = [[arg[place] for place in kept] if isinstance(arg, list | tuple) else arg for arg in args]
        return _run(function, args, kwargs, Weight._values) if kept else None
    is_set = name in _OVERWRITING and not (name == "copy_" and isinstance(args[1], Weight))
    if not is_set and _ignores_averaging(target):
        return target
    if target.rows.count is None:
        _initialize(target.rows, name, args[1:], kwargs)
    elif (
        name in _OVERWRITING and not target.is_result
    ):  # into a new tensor, since the operation may fail, or read the old values
        filled = target._blank().clone()
        _run(function, args, kwargs, lambda weight: filled if weight is target else weight._values())
        target.rows.overwrite(filled)
    else:
        _run(function, args, kwargs, Weight._values)
    return None if name == "__setitem__" else target


def _initialize(rows: Rows, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
    """Makes a call of torch.nn.init the initializer of a table that has no number of rows."""
    forms: dict[str, tuple[str, dict[str, str]]] = {
        "zero_": ("zeros", {}),
        "fill_": ("constant", {"value": "val"}),
        "constant_": ("constant", {"val": "val"}),
        "uniform_": ("uniform", {"a": "a", "b": "b", "from": "a", "to": "b"}),
        "normal_": ("normal", {"mean": "mean", "std": "std"}),
    }
    if name not in forms or rows.table:
        raise InvalidError(
            f"{rows.name()} has a row for every int64, so {name} cannot write them all; give the module "
            'init="normal(std=0.01)" or the like when it is made, or use load_state_dict()'
        )
    kind, keys = forms[name]
    settings = dict(zip(keys.values(), args, strict=False)) | {
        keys[k]: kwargs[k] for k in keys if k in kwargs
    }
    rows.spec["init"] = f"{kind}({', '.join(f'{key}={float(value)!r}' for key, value in settings.items())})"
    rows.local = rows.original = None


def _capture_gradients(outputs: Any, inputs: Sequence[Tensor], **options: Any) -> tuple[Tensor | None, ...]:
    """torch.autograd.grad(). A table's gradient is sparse, or as its `grad` if it has no number of rows."""
    if options.get("create_graph") or options.get("is_grads_batched"):
        raise MisuseError(
            "the gradient of a psclient.torch embedding cannot be differentiated or batched; take that of "
            "the module's output"
        )
    kept = {input.rows: input.rows.gradient for input in inputs if isinstance(input, Weight)}
    try:
        for rows in kept:
            rows.gradient = RowGradient(is_captured=True)
        results = torch.autograd.grad(
            outputs, inputs, **options | {"allow_unused": True, "materialize_grads": False}
        )
        found = [
            _captured(i.rows) if isinstance(i, Weight) else r for i, r in zip(inputs, results, strict=True)
        ]
    finally:
        for rows, gradient in kept.items():
            rows.gradient = gradient
    for place, input in enumerate(inputs):
        if found[place] is None and options.get("materialize_grads"):
            found[place] = torch.zeros(input.shape, dtype=input.dtype, device=input.device)
        elif found[place] is None and not options.get("allow_unused"):
            raise RuntimeError(
                f"input {place} was not used in the graph; set allow_unused=True if that is intended"
            )
    return tuple(found)


def _captured(rows: Rows) -> Tensor | None:
    if not (total := rows.gradient.sum()) or rows.count is None:
        return total[1] if total else None
    ids, values = total
    # In PyTorch 2.11, torch.sparse_coo_tensor() warns of unchecked invariants whatever it is told.
    indices, shape = ids[None].to(values.device), (rows.count, rows.width)
    gradient: Tensor = _aten._sparse_coo_tensor_unsafe(
        indices, values, shape, dtype=values.dtype, layout=torch.sparse_coo, device=values.device
    )
    return gradient
