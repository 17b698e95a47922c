"""The manual's examples run, and its links lead somewhere."""

import re
import shlex
import tomllib
from importlib import metadata
from pathlib import Path

import numpy as np
import page_models
import pytest
from packaging.requirements import Requirement
from pdfs import write_pdf

from latefold.core.extras import require

ROOT = Path(__file__).resolve().parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
ELSEWHERE = {"own-index.md", "evaluation.md"}  # their own tests run them, and check what they print


def examples(page):
    blocks = re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.S)
    return [] if page.name in ELSEWHERE else [block for block in blocks if "from pylate" not in block]


def stand_ins(page, request):
    """What a page leaves to its reader: names to define, and strings to replace."""
    if page.name == "stores.md":
        url = request.getfixturevalue("postgres").url
        names = {"ids": ["a"], "documents": [np.eye(8)], "dicts": [{"tenant": "acme"}], "query": np.eye(8)}
        return names, {"postgresql://app@db.example.org/shop?": f"{url}&"}
    if page.name == "images.md":
        write_pdf(Path("annual-report.pdf"), "Revenue rose in 2023.")
        return {}, {"vidore/colpali-v1.3-hf": str(page_models.colpali(Path("model").resolve()))}
    return {"vectors": np.eye(8)} if page.name == "server.md" else {}, {}


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_examples_run_in_order(page, request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names, replacements = stand_ins(page, request)
    for block in examples(page):
        for printed, real in replacements.items():
            block = block.replace(printed, real)
        exec(compile(block, page.name, "exec"), names)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / (path or page.name)
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]


def test_every_extra_that_an_error_names_exists():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    sources = "".join(path.read_text(encoding="utf-8") for path in ROOT.glob("src/**/*.py"))
    assert set(re.findall(r', extra="(\w+)"\)', sources)) <= set(extras["optional-dependencies"])


@pytest.mark.parametrize(
    ("extra", "packages"),
    [("gpu", ["torch", "triton"]), ("pq", ["faiss-cpu"]), ("ray", ["ray"])],
)
def test_a_missing_extra_names_its_own_packages_and_never_latefold(extra, packages):
    with pytest.raises(ImportError, match=f"needs not_installed, which comes with the '{extra}'") as caught:
        require("not_installed", extra=extra)
    pip, install, *arguments = shlex.split(str(caught.value).partition(": run ")[2])
    wanted = list(map(Requirement, arguments))
    assert (pip, install) == ("pip", "install") and [each.name for each in wanted] == packages
    assert all(each.specifier and "extra" not in str(each.marker) for each in wanted)


def test_a_clone_that_is_not_installed_names_its_folder(monkeypatch):
    monkeypatch.setattr(metadata.Distribution, "discover", lambda **_: iter(()))
    with pytest.raises(ImportError, match=re.escape('run pip install ".[text]" in latefold')):
        require("not_installed", extra="text")
