"""Classify your own images down a label tree: train, predict, evaluate and export."""

from collections.abc import Sequence

from hdcaps_cli import options, process


def main(argv: Sequence[str] | None = None) -> None:
    """Run the command."""
    chosen = vars(options.parser().parse_args(argv))
    name = chosen.pop("command")
    with process.reporting_errors(f"hdcaps {name}", process.RESUME if name == "train" else ""):
        process.start_backend(strategy=chosen.pop("strategy", None))
        from hdcaps_cli import commands

        getattr(commands, name)(**chosen)


if __name__ == "__main__":
    main()
