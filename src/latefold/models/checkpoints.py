"""A model's files, in a folder or on the Hugging Face Hub."""

import json
import re
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

from ..core.extras import require

DEFAULT_MODEL = "colbert-ir/colbertv2.0"
PAGE_MODEL = "vidore/colpali-v1.3-hf"

_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")


def cache_folder() -> Path:
    """For what latefold derives from models. It is beside the Hub's cache, so the two move together."""
    return Path(require("huggingface_hub.constants", extra="text").HF_ASSETS_CACHE, "latefold")


class Checkpoint:
    """Fetches each file on first need, and never asks the Hub about the same file twice.

    `commit` is None for a folder. Without a `revision`, a Hub model's is the cached one, or else the latest.
    """

    def __init__(self, name: str, revision: str | None = None) -> None:
        self.name = name
        self.commit: str | None = None
        self._online: bool | None = None
        if Path(name).is_dir():
            self._folder = Path(name).resolve()
            self.name = str(self._folder)
            return
        revision = revision or "main"
        if _HUB_NAME.fullmatch(name) and re.fullmatch(r"\w[\w.-]*", revision):
            # This is the cache's documented layout. The library's own look-up takes 0.3 s to import.
            hub = require("huggingface_hub.constants", extra="text").HF_HUB_CACHE
            repository = Path(hub, "models--" + name.replace("/", "--"))
            self.commit = self._resolve(repository, revision)
        if self.commit is None:
            raise ValueError(f"cannot find the model {name!r}; check its name, and the network on first use")
        self._folder = repository / "snapshots" / self.commit

    def find(self, file: str) -> Path | None:
        """The file's path on this machine, or None if the model has no such file."""
        relative = PurePosixPath(file.replace("\\", "/"))
        if relative.is_absolute() or ".." in relative.parts:
            raise ValueError(f"{self.name!r} refers to {file!r}, which is outside its folder")
        if (path := self._folder / relative).is_file():
            return path
        if self.commit is None or (absent := cache_folder() / "absent" / self.commit / relative).exists():
            return None
        if (found := self._download(str(relative), self.commit)) is None and self._online:
            with suppress(OSError):  # a read-only cache
                absent.parent.mkdir(parents=True, exist_ok=True)
                absent.touch()
        return found

    def read(self, file: str) -> Any:
        """A JSON file's content, or {} if there is no such file."""
        path = self.find(file)
        try:
            return json.loads(path.read_bytes()) if path else {}
        except ValueError as error:
            raise ValueError(f"{file} of {self.name!r} is damaged; fetch or save the model again") from error

    def backbone_file(self, file: str) -> str:
        """A file in the first module's folder, which is usually the checkpoint's own."""
        modules = self.read("modules.json")
        return str(PurePosixPath(modules[0]["path"] if modules else "", file))

    def reads_images(self) -> bool:
        return any(map(self.find, ("processor_config.json", "preprocessor_config.json")))

    def _resolve(self, repository: Path, revision: str) -> str | None:
        reference = repository / "refs" / revision
        commit = reference.read_text().strip() if reference.is_file() else revision
        for file in ("config.json", "adapter_config.json"):
            if (repository / "snapshots" / commit / file).is_file():
                return commit
            if path := self._download(file, revision):
                return path.parent.name
        return None

    def _download(self, file: str, revision: str) -> Path | None:
        if self._online is False:
            return None
        hub, errors = (require(name, extra="text") for name in ("huggingface_hub", "huggingface_hub.errors"))
        try:
            path = Path(hub.hf_hub_download(self.name, file, revision=revision))
        except errors.HFValidationError:
            return None
        except OSError as error:
            # A mirror's plain 404 comes wrapped in the same error as a network that is down.
            response = getattr(error, "response", None) or getattr(error.__cause__, "response", None)
            absent = getattr(response, "status_code", None) == 404
            # A machine with no network uses what it has. One that loses it midway must not.
            if not absent and (self._online or not isinstance(error, errors.EntryNotFoundError)):
                raise OSError(
                    f"cannot fetch the model {self.name!r}; check its name, the network and your access to it"
                ) from error
            self._online = absent
            return None
        self._online = True
        return path


def misfit(name: str, fault: str) -> ValueError:
    return ValueError(
        f"the weights of {name!r} do not fit its configuration ({fault}); fetch or save the model again"
    )


class NeedsTorch(Exception):
    """The checkpoint has something that only torch runs. The message says what."""
