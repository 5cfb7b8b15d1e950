"""A `Contender` in a child process."""

from collections.abc import Mapping
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any

from experiments.benchmark.cases import Case
from hdcaps_cli import process

_contender: Any = None


class Remote(ProcessPoolExecutor):
    """A process that holds one contender, and sleeps between calls."""

    def __init__(self, name: str, case: Case) -> None:
        super().__init__(1, get_context("spawn"), _start, (name, case))

    def call(self, method: str, *arguments: Any) -> Any:
        """Run one of the contender's methods and wait for its result."""
        return self.submit(_call, method, *arguments).result()


def take_turns(remotes: Mapping[str, Remote], task: str, source: str, rounds: int) -> dict[str, list[float]]:
    """Each contender's images a second in each round. Turn about, so that drift hits all alike."""
    turns = [[r.call("images_per_second", task, source) for r in remotes.values()] for _ in range(rounds)]
    return {name: [turn[i] for turn in turns] for i, name in enumerate(remotes)}


def _start(name: str, case: Case) -> None:
    global _contender
    process.start_backend(onednn=False)
    from experiments.benchmark.worker import Contender

    _contender = Contender(name, case)


def _call(method: str, *arguments: Any) -> Any:
    return getattr(_contender, method)(*arguments)
