"""What changes with the backend and the hardware, as far as a CPU can show it."""

import subprocess
import sys

import keras
import pytest
from helpers import random_data

import hdcaps_tf as hd
from experiments.benchmark import cases, compare
from hdcaps_tf import device


@pytest.mark.both
def test_importing_changes_no_global_setting():
    script = """
import os, sys, keras
state = lambda: (dict(os.environ), keras.config.dtype_policy().name, "tensorflow" in sys.modules)
before = state()
import hdcaps_tf
assert state() == before
if "tensorflow" in sys.modules:  # This raises once TensorFlow's devices have started.
    sys.modules["tensorflow"].config.threading.set_inter_op_parallelism_threads(1)
"""
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


@pytest.mark.parametrize(
    ("accelerators", "flags", "policy"),
    [
        ([], "avx2 avx512f", "float32"),
        ([], "avx2 amx_bf16", "mixed_bfloat16"),
        ([("T4", 7)], "amx_bf16", "float32"),
        ([("H100", 9)], "avx2", "mixed_bfloat16"),
    ],
)
def test_auto_precision(monkeypatch, accelerators, flags, policy):
    monkeypatch.delenv("TF_ENABLE_ONEDNN_OPTS", raising=False)
    monkeypatch.setattr(device, "_accelerators", lambda: accelerators)
    monkeypatch.setattr(device, "_cpu_info", lambda: {"flags": flags})
    assert device.resolve_precision("auto") == policy


@pytest.mark.tensorflow
@pytest.mark.parametrize("recipe", hd.recipes.RECIPES)
def test_with_a_gpu_the_step_has_no_cpu_kernel_and_compiles_with_xla(monkeypatch, tree, recipe):
    import tensorflow as tf

    def operations():
        model = hd.HDCapsNet(tree, (16, 16, 1))
        plan = hd.recipes.get(recipe, model).plan(model, data, 1, False)
        model.compile(plan.optimizer, plan.loss)
        model.optimizer.build(model.trainable_variables)
        step = tf.function(model.train_step, jit_compile=True)
        return model, step, {op.type for op in step.get_concrete_function(batch).graph.get_operations()}

    data = hd.data.Dataset(hd.data.Split(tree, *random_data(tree, 16, (16, 16, 1))))
    batch = next(iter(data.train.batches(16)))
    cpu_only = {"FusedBatchNormV3", "ResourceApplyAdam", "Assert"}
    monkeypatch.setattr(device, "_accelerators", list)
    assert cpu_only <= operations()[2]
    monkeypatch.setattr(device, "_accelerators", lambda: [("H100", 9)])
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda *_: [tf.config.PhysicalDevice("g", "GPU")])
    model, step, used = operations()
    assert not used & (cpu_only | {"PyFunc", "EagerPyFunc"})
    assert model.jit_compile and model.policy == "mixed_bfloat16"
    assert "convolution" in step.experimental_get_compiler_ir(batch)("hlo")


@pytest.mark.tensorflow
def test_the_benchmark_reports_every_contender(monkeypatch):
    monkeypatch.setitem(cases.CASES, "tiny", cases.Case((2, 3), (16, 16, 1), (16, 8), 2, 1))
    monkeypatch.setattr(compare.parts, "matmul_rate", lambda dtype: 1e9)
    result = compare.measure(["tiny"], rounds=1)
    dtypes = ["float32", "bfloat16", "float32"] if device.has_bfloat16() else ["float32", "float32"]
    assert [row["dtype"] for row in result["rows"]] == 2 * 2 * dtypes
    plain, ours = result["rows"][:2]
    assert plain["ratio"] == 1
    assert ours["ratio"] == pytest.approx(ours["images_per_second"] / plain["images_per_second"], rel=0.05)
    # The 3x3 kernels over 256, 64, 16 and 4 pixels; the capsules add a few thousand more.
    products = 9 * (256 * 65 * 64 + 64 * 192 * 128 + 16 * 384 * 256 + 4 * 768 * 512)
    assert ours["matmul_share"] == pytest.approx(6 * products * ours["images_per_second"] / 1e9, rel=0.05)
    assert f"{ours['ratio']:.2f}x" in compare.markdown(result)
    assert keras.backend.backend() in result["environment"]["backend"]
