import re
from pathlib import Path

import pytest

from experiments.docs import blocks

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)


def pages_with(pattern):
    found = {page.name: page for page in PAGES if re.search(pattern, page.read_text("utf-8"))}
    assert found
    return pytest.mark.parametrize("page", found.values(), ids=list(found))


@pages_with(EXAMPLE)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(compile("\n".join(EXAMPLE.findall(page.read_text("utf-8"))), page.name, "exec"), {})


@pages_with(blocks.BLOCK)
def test_tables_equal_the_result_files(page):
    text = page.read_text("utf-8")
    assert blocks.fill(text) == text, "run `make docs`"


@pages_with(r"\]\(")
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8")):
        assert (page.parent / target).exists(), target
