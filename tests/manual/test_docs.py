"""The manual's code runs, its links lead somewhere, and its reference is whole."""

import inspect
import re

import pytest
from support import ROOT

import timlcy

PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md")), ROOT / "benchmarks/README.md"]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)


def text_of(page):
    return page.read_text(encoding="utf-8")


def pages(selected):
    return pytest.mark.parametrize("page", selected, ids=lambda page: str(page.relative_to(ROOT)))


@pytest.mark.slow
@pages([page for page in PAGES if BLOCK.search(text_of(page))])
def test_python_blocks_run(page, tmp_path, monkeypatch):
    """In order, in one namespace and an empty folder. A block fenced as `py` is only shown."""
    monkeypatch.chdir(tmp_path)
    text, namespace = text_of(page), {"__name__": "__main__"}
    for block in BLOCK.finditer(text):
        lines_above = "\n" * text.count("\n", 0, block.start(1))
        exec(compile(lines_above + block[1], str(page), "exec"), namespace)


@pages(PAGES)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!\w+:)([^)#\s]+)", text_of(page))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def public_surface():
    """(name, object) for all that the package exports, and for the members of its classes."""
    for module in (timlcy, timlcy.layers, timlcy.models, timlcy.ops, timlcy.schedules):
        for name in module.__all__:
            value = getattr(module, name)
            yield name, value
            if inspect.isclass(value) and not issubclass(value, Exception):
                yield from (member for member in inspect.getmembers(value) if member[0][0] != "_")


def test_the_reference_has_every_public_name_and_argument():
    lines = text_of(ROOT / "docs" / "api.md").splitlines()
    spans = [span for line in lines for span in re.findall(r"`([^`]+)`", line)]
    missing = []
    for name, value in public_surface():
        mentions = " ".join(span for span in spans if re.search(rf"\b{name}\b", span))
        wanted = {name}
        if callable(value) and value not in (timlcy.Error, timlcy.layers.Tensor):
            wanted |= inspect.signature(value).parameters.keys() - {"self", "name"}
        missing += [f"{name}: {word}" for word in wanted - set(re.findall(r"\w+", mentions))]
    assert missing == []
