"""Saves and restores the state that measuring changes in the user's module and process."""

from contextlib import ExitStack
from typing import Any, ClassVar

import torch


class Threads:
    """PyTorch has one thread count for the process, and two loaded models may want different ones."""

    _users: ClassVar[int] = 0
    _own: ClassVar[int] = 0

    @classmethod
    def borrow(cls, undo: ExitStack) -> int:
        """Returns the process's own count."""
        if not cls._users:
            cls._own = torch.get_num_threads()
        cls._users += 1
        undo.callback(cls._give_back)
        return cls._own

    @classmethod
    def _give_back(cls) -> None:
        cls._users -= 1
        if torch.get_num_threads() != cls._own:
            torch.set_num_threads(cls._own)


def enter_evaluation(module: Any, undo: ExitStack) -> bool:
    """Put the module in evaluation mode.

    Returns whether any part was in training mode, which changes dropout and batch norm.
    """
    flags = [(each, each.training) for each in module.modules() if hasattr(each, "training")]
    if not any(training for _, training in flags):
        return False
    try:
        module.eval()
    except NotImplementedError:
        # An exported program's mode was fixed when it was exported.
        _set_flags(flags)
        return False
    undo.callback(_restore_modes, flags)
    return True


def _restore_modes(flags: list[tuple[Any, bool]]) -> None:
    """Parents come first. A module's own `train` may do more than set the flag, such as unmerge weights."""
    for each, training in flags:
        if each.training != training:
            each.train(training)
    _set_flags(flags)  # A module with two parents has followed the later one.


def _set_flags(flags: list[tuple[Any, bool]]) -> None:
    for each, training in flags:
        each.training = training


def keep_buffers(module: Any, undo: ExitStack) -> None:
    """Save the module's buffers for restoring later, since a stateful module changes them as it runs."""
    for owner in module.modules():
        for name, buffer in owner._buffers.items():
            if type(buffer) is torch.Tensor and buffer.layout == torch.strided and not buffer.is_meta:
                undo.callback(_restore_buffer, owner, name, buffer, buffer.detach(), buffer.detach().clone())


def _restore_buffer(owner: Any, name: str, buffer: Any, memory: Any, values: Any) -> None:
    """Restore a buffer in place, since a state dict, a view or another process may share its memory."""
    owner._buffers[name] = buffer
    if not buffer.is_set_to(memory):
        buffer.data = memory
    if not torch.equal(memory, values):
        with torch.inference_mode(memory.is_inference()):
            memory.copy_(values)
