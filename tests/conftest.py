import os

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
# As the commands do.
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")

import gc
from pathlib import Path

import keras
import numpy as np
import pytest
from hypothesis import settings

import hdcaps_tf as hd

# JAX compiles every operation anew for each example's shapes.
EXAMPLES = 25 if keras.backend.backend() == "tensorflow" else 4
settings.register_profile("seeded", derandomize=True, max_examples=EXAMPLES, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("tensorflow") and keras.backend.backend() != "tensorflow":
        pytest.skip("needs the TensorFlow backend")


@pytest.fixture(autouse=True, scope="module")
def small_heap():
    """Traced graphs live on in caches, and every later collection would walk through all of them."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def seeded():
    keras.utils.set_random_seed(0)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def authors():
    return dict(np.load(Path(__file__).parent / "fixtures" / "hd_values.npz"))


@pytest.fixture(scope="session")
def tree(authors):
    return hd.LabelTree.from_parents([authors["parents_medium"], authors["parents_fine"]])


@pytest.fixture(scope="session")
def sample():
    return hd.datasets.sample()
