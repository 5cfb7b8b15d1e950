"""A training run's folder: one checkpoint, replaced after each epoch.

`checkpoint.keras` is an ordinary Keras model file with one more entry, `run.json`, that holds the run's
settings and the logs of every epoch. One rename saves both, so they cannot disagree.
"""

import json
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

import filelock
import keras

from hdcaps_tf import device
from hdcaps_tf.common import Config, require_known_version
from hdcaps_tf.distribute import Replicas
from hdcaps_tf.files import explaining_failed_writes, replacing

FORMAT_VERSION = 1
_ENTRY = "run.json"


class Checkpoint:
    """The saved state of the run in `folder`. Of several workers all read it, and only the chief writes.

    Attributes:
        history: The logs of each finished epoch.
        environments: The versions and hardware of each machine that trained it, with its first epoch.
    """

    def __init__(self, folder: str | Path) -> None:
        self._replicas = Replicas.current()
        self.path = Path(folder, "checkpoint.keras")
        self.settings: Config = {}
        self.history: list[Config] = []
        self.environments: list[Config] = []
        self._read()

    @contextmanager
    def claimed(self, settings: Config) -> Iterator[None]:
        """Hold the folder for a run with these settings, which must be those of what it has saved."""
        with self._lock() if self._replicas.is_chief else nullcontext():
            self._read()
            self._require_shared(len(self.history))
            self.require(settings)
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
            with zipfile.ZipFile(self.path) as archive:
                if archive.testzip():
                    raise ValueError(f"{self.path} is damaged. Delete it to start again.")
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

        def write() -> None:
            with replacing(self.path) as temporary:
                model.save(temporary)
                with zipfile.ZipFile(temporary, "a") as archive:
                    archive.writestr(_ENTRY, json.dumps(run))

        self._replicas.on_chief(write)
        if self._replicas.several_workers:
            self._require_shared(len(Checkpoint(self.path.parent).history))

    def remove(self) -> None:
        """Delete the run, and its folder if nothing else is in it."""
        for path in (self.path, self.path.with_name(".lock")):
            path.unlink(missing_ok=True)
        with suppress(OSError):
            self.path.parent.rmdir()

    def _lock(self) -> filelock.AcquireReturnProxy:
        folder = self.path.parent
        try:
            with explaining_failed_writes(self.path):
                folder.mkdir(parents=True, exist_ok=True)
                lock = filelock.FileLock(folder / ".lock").acquire(blocking=False)
        except filelock.Timeout:
            raise ValueError(
                f"Another run is using {folder}. Wait for it, or choose another folder."
            ) from None
        for leftover in folder.glob(".checkpoint.*.partial.keras"):
            leftover.unlink()
        return lock

    def _require_shared(self, epochs: int) -> None:
        if not self._replicas.agree(epochs):
            raise ValueError(
                f"The workers see different runs in {self.path.parent}. Give a folder that all share."
            )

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
        require_known_version(self.path, run["format_version"], FORMAT_VERSION)
        self.settings, self.environments, self.history = run["settings"], run["environments"], run["history"]
