"""An index as read-only tools for an agent, over the Model Context Protocol."""

from ..core.extras import require

require("mcp", extra="mcp")

from .server import Server  # noqa: E402

__all__ = ["Server"]
