from pathlib import Path

import pytest

nbclient, nbformat = map(pytest.importorskip, ("nbclient", "nbformat"))


def pictures(notebook):
    return [
        sum("image/png" in output.get("data", {}) for output in cell.get("outputs", []))
        for cell in notebook.cells
    ]


@pytest.mark.parametrize("name", ["quick-start", "results", "inside-the-capsules"])
def test_a_notebook_runs_and_was_saved_with_its_pictures(name, tmp_path):
    notebook = nbformat.read(Path(__file__).parent.parent / "notebooks" / f"{name}.ipynb", 4)
    saved = pictures(notebook)
    nbclient.NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    assert pictures(notebook) == saved and sum(saved) >= 3, "run `make notebooks`"
