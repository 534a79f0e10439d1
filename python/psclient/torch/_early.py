"""send_in_backward: dense gradients leave while backward() goes on.

They leave in buckets, since Python that runs between two layers finds the caches cold. The gradients of rows
come last in a backward pass, so there is nothing to overlap them with, and they leave in the step.
"""

import threading
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils.hooks import RemovableHandle

from psclient import Client, MisuseError
from psclient.torch._staging import stream_of

BUCKET = 8 << 20  # bytes
GIVE_UP = "To give up this batch, call step(skip=True)."

_engine: Any = torch.autograd.Variable._execution_engine


class _Sent(Tensor):
    """A parameter's `grad` once the real one has left. It is a sparse zero, to which autograd can add the
    next."""

    @classmethod
    def __torch_function__(
        cls,
        function: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        if function.__name__ not in ("__get__", "__set__", "__repr__"):
            raise MisuseError(
                "with send_in_backward, the gradients have left before they can be read, clipped or "
                f"unscaled by a GradScaler. {GIVE_UP}"
            )
        with torch._C.DisableTorchFunctionSubclass():
            return function(*args, **kwargs or {})


class EarlySender:
    """`send` takes a list of parameters with their gradients."""

    def __init__(self, client: Client, parameters: Iterable[Tensor], send: Callable[[Any], None]) -> None:
        self._client, self._send = client, weakref.WeakMethod(send)
        self._bucket: list[tuple[Tensor, Tensor, Any]] = []  # a parameter, its gradient, and their stream
        self._bucket_size = 0
        self._bucket_lock = threading.Lock()  # autograd has a thread for each device
        self._n_recoveries = client._n_recoveries
        self._taken: dict[Tensor, bool] = {}  # in this step: whether each has its _Sent yet
        self._markers: dict[Tensor, Tensor] = {}
        # A gradient on the CPU lives until its successor exists. If all were freed at the end of a step,
        # malloc would give their pages back, and the page faults would cost more than the overlap gains.
        self._kept: dict[Tensor, Tensor] = {}
        self._hooks: list[RemovableHandle] = []
        reference = weakref.ref(self)  # or the parameters would keep the client alive

        def on_gradient(parameter: Tensor) -> None:
            if sender := reference():
                sender._take(parameter)

        for parameter in parameters:
            trained = parameter.requires_grad
            hook = parameter.requires_grad_().register_post_accumulate_grad_hook(on_gradient)  # type: ignore[no-untyped-call]
            self._hooks.append(hook)
            parameter.requires_grad_(trained)

    def _notice_recovery(self) -> None:
        """Recovering drops what was sent."""
        if self._n_recoveries != self._client._n_recoveries:
            self._n_recoveries = self._client._n_recoveries
            self._taken, self._bucket, self._bucket_size = {}, [], 0

    @property
    def has_sent(self) -> bool:
        self._notice_recovery()
        return bool(self._taken)

    def stop(self) -> None:
        for hook in self._hooks:
            hook.remove()
        self._forget()

    def _take(self, parameter: Tensor) -> None:
        if not self._bucket:
            if self._client.closed or self._client._tried_to_complete:
                return
            self._notice_recovery()
            _engine.queue_callback(self._end_backward)
        gradient, parameter.grad = parameter.grad, None
        assert gradient is not None
        is_second, self._taken[parameter] = parameter in self._taken, False
        if is_second and self._client._place.mode != "sync":
            raise MisuseError(
                "outside a sync run, send_in_backward makes an update of each backward(); to accumulate "
                "gradients, leave send_in_backward out"
            )
        stream = stream_of(gradient)
        with self._bucket_lock:
            self._bucket.append((parameter, gradient, stream))
            self._bucket_size += parameter.nbytes
        if gradient.is_cpu:
            self._kept[parameter] = gradient
        if self._bucket_size >= BUCKET:
            self.flush()

    def flush(self) -> None:
        """Each gradient may still be being written on its own stream, which a copy does not wait for."""
        with self._bucket_lock:
            bucket, self._bucket, self._bucket_size = self._bucket, [], 0
        for stream in {stream for _, _, stream in bucket} - {None}:
            stream.synchronize()
        if bucket and (send := self._send()):
            send([(parameter, gradient) for parameter, gradient, _ in bucket])

    def _end_backward(self) -> None:
        self.flush()
        _engine.queue_callback(self._mark)  # after DistributedDataParallel has written to `grad`

    def _mark(self) -> None:
        for parameter, is_marked in self._taken.items():
            if not is_marked and parameter.device.type in ("cpu", "cuda"):
                marker = self._markers.get(parameter)
                if marker is None or marker.device != parameter.device:
                    zeros = torch.zeros(parameter.shape, layout=torch.sparse_coo, device=parameter.device)
                    marker = self._markers[parameter] = Tensor._make_subclass(_Sent, zeros)
                parameter.grad, self._taken[parameter] = marker, True

    def was_taken_back(self) -> bool:
        """Whether a gradient was dropped or replaced after it had left, as by a module's zero_grad()."""
        self._notice_recovery()
        return any(marked and p.grad is not self._markers[p] for p, marked in self._taken.items())

    def end_step(self) -> None:
        self.flush()  # a backward pass that raised has left its last bucket
        self._forget()

    def _forget(self) -> None:
        for parameter in self._taken:
            parameter.grad = None
        self._taken, self._bucket, self._bucket_size = {}, [], 0
