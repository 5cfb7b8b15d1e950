"""A run's progress on the terminal, and the estimate of how long it will take."""

import sys
import time
from statistics import median

import keras

from hdcaps_tf.common import Config

_STEPS_TO_ESTIMATE = 12
_SECONDS_BETWEEN_UPDATES = 0.5


def duration(seconds: float) -> str:
    """A length of time in round words."""
    if seconds < 100:
        return f"{seconds:.0f} s"
    hours, minutes = divmod(round(seconds / 60), 60)
    return f"{hours} h {minutes} min" if hours else f"{minutes} min"


class Progress(keras.callbacks.Callback):
    """Print an estimate after the first steps, then a line per epoch; on a terminal also a live line.

    Args:
        epochs: The length of the run, which may take several calls of `fit`.
        later_epochs: The epochs of the runs that follow this one, for the estimate of the whole command.
        shown: The keys of an epoch's logs to print as percentages.
    """

    def __init__(self, epochs: int, later_epochs: int, shown: list[str]) -> None:
        super().__init__()
        self.epochs, self.later_epochs, self.shown = epochs, later_epochs, shown
        self._step_seconds: list[float] = []
        self._updated, self._finished = 0.0, ""
        self._clear = "\r\033[K" if sys.stdout.isatty() else ""

    def on_epoch_begin(self, epoch: int, logs: Config | None = None) -> None:
        self._epoch = epoch
        self._print_finished()

    def on_train_end(self, logs: Config | None = None) -> None:
        self._print_finished()

    def on_train_batch_begin(self, batch: int, logs: Config | None = None) -> None:
        self._began = time.perf_counter()

    def on_train_batch_end(self, batch: int, logs: Config | None = None) -> None:
        now, steps = time.perf_counter(), self.params["steps"]
        if len(self._step_seconds) < _STEPS_TO_ESTIMATE:
            self._step_seconds.append((now - self._began) / self.model.steps_per_execution)
            if len(self._step_seconds) == _STEPS_TO_ESTIMATE:
                self._print_estimate(median(self._step_seconds) * steps)
        elif self._clear and logs and now - self._updated > _SECONDS_BETWEEN_UPDATES:
            self._updated = now
            line = f"  epoch {self._epoch + 1}: step {batch + 1}/{steps}, loss {logs['loss']:.4f}"
            print(self._clear + line, end="", flush=True)

    def on_epoch_end(self, epoch: int, logs: Config | None = None) -> None:
        logs = logs or {}
        scores = (f"{key.replace('_', ' ', 1)} {100 * logs[key]:.2f}" for key in self.shown if key in logs)
        line = ", ".join([f"  epoch {epoch + 1}/{self.epochs}: loss {logs['loss']:.4f}", *scores])
        # Held back until the checkpoint is saved, so that Ctrl-C never loses an epoch that was shown.
        self._finished = f"{self._clear}{line} ({duration(logs['seconds'])})\n"

    def _print_finished(self) -> None:
        print(self._finished, end="", flush=True)
        self._finished = ""

    def _print_estimate(self, epoch_seconds: float) -> None:
        epochs = self.epochs - self._epoch
        line = f"  estimated time: {duration(epoch_seconds)} an epoch"
        line += f", {duration(epoch_seconds * epochs)} left in this run"
        if self.later_epochs:
            line += f", about {duration(epoch_seconds * (epochs + self.later_epochs))} with the runs after it"
        print(self._clear + line, flush=True)
