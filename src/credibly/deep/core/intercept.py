"""Watch or change the functions that a module calls, without touching the module."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

from torch import nn
from torch.overrides import TorchFunctionMode


class Intercept(TorchFunctionMode):
    """Within it, a call `f(...)` of a listed function becomes `handlers[f](f, ...)`.

    It also turns off the fused path of `nn.TransformerEncoder`, which would skip those calls.
    """

    def __init__(
        self, handlers: Mapping[Any, Callable[..., Any]], others: Callable[..., Any] | None = None
    ) -> None:
        super().__init__()
        self._handlers, self._others = handlers, others

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if handler := self._handlers.get(func, self._others):
            return handler(func, *args, **kwargs or {})
        return func(*args, **kwargs or {})


@contextmanager
def hooked(
    modules: Iterable[nn.Module],
    before: Callable[..., Any] | None = None,
    after: Callable[..., Any] | None = None,
) -> Iterator[None]:
    """Call `before(module, args)` and `after(module, args, output)` around each forward pass."""
    with ExitStack() as stack:
        for module in modules:
            if before:
                stack.callback(module.register_forward_pre_hook(before).remove)
            if after:
                stack.callback(module.register_forward_hook(after).remove)
        yield
