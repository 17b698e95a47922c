"""An index over HTTP, with a search page."""

from ..core.extras import require

for _module in ("fastapi", "uvicorn", "prometheus_client"):
    require(_module, extra="server")

from .app import create_app  # noqa: E402
from .listening import listen, serve, url  # noqa: E402

__all__ = ["create_app", "listen", "serve", "url"]
