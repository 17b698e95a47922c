"""Folding, scanning and reranking on a torch device. Only this file can be imported without torch."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from ..core.extras import require

if TYPE_CHECKING:
    from .device import Device


def open_device(name: Any) -> "Device":
    require("torch", extra="gpu")
    from .device import Device

    return Device(name)


def device_validator(device: "Device") -> Callable[..., Any]:
    """A validator like `core.tokens.token_sets`, which leaves tensors on their device."""
    from .ragged import DeviceSets

    return partial(DeviceSets, device)
