"""The shapes that the benchmark covers."""

from typing import NamedTuple


class Case(NamedTuple):
    """A model's shape, and the steps in one timed `fit`. A timed `predict` has four times as many.

    One level means a row of the LE-CapsNet paper, which has its own capsule sizes.
    """

    level_sizes: tuple[int, ...]
    image_shape: tuple[int, int, int]
    capsule_dims: tuple[int, ...]
    batch_size: int
    steps: int
    model: str = "hd-capsnet"

    def lengthened(self, on_cpu: bool) -> Case:
        """With more steps for an accelerator, where so few would time only the start of a call."""
        return self if on_cpu else self._replace(steps=20 * self.steps)


CASES = {
    "fmnist": Case((2, 6, 10), (28, 28, 1), (32, 16, 8), 64, 10),
    "cifar100": Case((8, 20, 100), (32, 32, 3), (32, 16, 8), 64, 6),
    "cub": Case((39, 123, 200), (64, 64, 3), (64, 32, 16), 16, 4),
    "batch-1": Case((8, 20, 100), (32, 32, 3), (32, 16, 8), 1, 16),
    "le-28": Case((10,), (28, 28, 1), (), 128, 3, "le-capsnet"),
    "le-32": Case((10,), (32, 32, 3), (), 128, 2, "le-capsnet"),
    # Shapes unlike the paper's. See docs/speed.md for how far they are untuned.
    "untuned-wide": Case((3, 11), (20, 50, 4), (16, 8), 24, 6),
    "untuned-large": Case((4, 9, 17, 40), (96, 80, 3), (32, 32, 16, 8), 6, 4),
}
