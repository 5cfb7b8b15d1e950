"""A training run's folder: one checkpoint, replaced after each epoch.

`checkpoint.keras` is an ordinary Keras model file with one more entry, `run.json`, that holds the run's
settings and the logs of every epoch. One rename saves both, so they cannot disagree.
"""

import json
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock
import keras

from hdcaps_tf import device
from hdcaps_tf.common import Config
from hdcaps_tf.files import replacing

FORMAT_VERSION = 1
_ENTRY = "run.json"


class Checkpoint:
    """The saved state of the run in `folder`.

    Attributes:
        history: The logs of each finished epoch.
        environments: The versions and hardware of each machine that trained it, with its first epoch.
    """

    def __init__(self, folder: str | Path) -> None:
        self.path = Path(folder, "checkpoint.keras")
        self.settings: Config = {}
        self.history: list[Config] = []
        self.environments: list[Config] = []
        self._read()

    @contextmanager
    def claimed(self, settings: Config) -> Iterator[None]:
        """Hold the folder for a run with these settings, which must be those of what it has saved."""
        folder = self.path.parent
        folder.mkdir(parents=True, exist_ok=True)
        try:
            lock = filelock.FileLock(folder / ".lock").acquire(blocking=False)
        except filelock.Timeout:
            raise ValueError(
                f"Another run is using {folder}. Wait for it, or choose another folder."
            ) from None
        with lock:
            self._read()
            self.require(settings)
            for leftover in folder.glob(".checkpoint.*.partial.keras"):
                leftover.unlink()
            yield

    def require(self, settings: Config) -> None:
        """Raise unless the folder is new or holds a run with these settings."""
        settings = json.loads(json.dumps(settings))
        keys = [key for key in {**self.settings, **settings} if self.settings.get(key) != settings.get(key)]
        # Of another recipe or model, every setting differs; its name says enough.
        changes = [
            f"{key} was {self.settings.get(key)!r:.200} and is now {settings.get(key)!r:.200}"
            for key in keys
            if "." not in key or key.partition(".")[0] not in keys
        ]
        if keys == ["schedule_epochs"]:
            changes.append(
                "a schedule that fills its epochs, as the fast recipe's does, cannot be extended or cut"
            )
        if self.history and changes:
            raise ValueError(
                f"{self.path.parent} holds a run with other settings: {'; '.join(changes)}. "
                "Choose another folder, or delete that one to start again."
            )
        self.settings = settings

    def restore(self, model: keras.Model) -> None:
        """Load the weights and the optimiser's state into a compiled model, if any were saved."""
        if self.history:
            model.optimizer.build(model.trainable_variables)
            model.load_weights(self.path)

    def save(self, model: keras.Model, logs: Config) -> None:
        """Record one more epoch."""
        environment = {**device.describe(), "policy": model.policy}
        if not (self.environments and environment.items() <= self.environments[-1].items()):
            self.environments.append({"from_epoch": len(self.history) + 1, **environment})
        self.history.append(logs)
        run = {
            "format_version": FORMAT_VERSION,
            "settings": self.settings,
            "environments": self.environments,
            "history": self.history,
        }
        with replacing(self.path) as temporary:
            model.save(temporary)
            with zipfile.ZipFile(temporary, "a") as archive:
                archive.writestr(_ENTRY, json.dumps(run))

    def remove(self) -> None:
        """Delete the run, and its folder if nothing else is in it."""
        for path in (self.path, self.path.with_name(".lock")):
            path.unlink(missing_ok=True)
        with suppress(OSError):
            self.path.parent.rmdir()

    def _read(self) -> None:
        if not self.path.exists():
            return
        try:
            with zipfile.ZipFile(self.path) as archive:
                run = json.loads(archive.read(_ENTRY))
        except (zipfile.BadZipFile, KeyError) as error:
            raise ValueError(
                f"{self.path} is damaged or is not a run's checkpoint ({error}). Delete it to start again."
            ) from error
        if run["format_version"] > FORMAT_VERSION:
            raise ValueError(f"{self.path} was written by a newer hdcaps_tf. Upgrade to resume it.")
        self.settings, self.environments, self.history = run["settings"], run["environments"], run["history"]
