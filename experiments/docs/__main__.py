"""Rewrite the generated tables of the pages that are named: `make docs`."""

import sys
from pathlib import Path

from hdcaps_cli import process


def main() -> None:
    """Run the command."""
    process.start_backend()
    from experiments.docs.blocks import fill
    from hdcaps_tf.files import write_text

    for page in map(Path, sys.argv[1:]):
        write_text(page, fill(page.read_text(encoding="utf-8")))


if __name__ == "__main__":
    main()
