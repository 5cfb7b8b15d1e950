"""The docs' tables of timings."""

from experiments import results
from experiments.benchmark import compare, epochs, files, rivals, sizes
from experiments.benchmark.cases import CASES
from experiments.sheet import table

_SHAPE_TITLES = {
    "fmnist": "Fashion-MNIST shape",
    "cifar100": "CIFAR-100 shape",
    "cub": "CUB shape",
    "le-28": "LE-CapsNet, 28 pixels",
    "le-32": "LE-CapsNet, 32 pixels",
}


def time_to_accuracy() -> str:
    return epochs.markdown(results.committed("time-to-accuracy"))


def predict_timing() -> str:
    return files.markdown(results.committed("predict-timing"))


def scale() -> str:
    return "\n".join(map(sizes.markdown, results.committed("scale")))


def le_timing() -> str:
    return "\n".join(rivals.sheet(result).markdown() for result in results.committed("le-timing"))


def speedups(*cases: str) -> str:
    """The ratios to plain Keras, from each committed benchmark that has these shapes."""
    rows = []
    for result in results.committed("benchmark"):
        ours = [row for row in result["rows"] if (row["contender"], row["source"]) == ("default", "arrays")]
        ratios = {(row["case"], row["task"]): f"{row['ratio']:.1f}x" for row in ours}
        if all((case, "fit") in ratios for case in cases):
            setting = f"{ours[0]['dtype']}, oneDNN {'on' if result['environment']['onednn'] else 'off'}"
            rows.append([setting, *(f"{ratios[case, 'fit']} / {ratios[case, 'predict']}" for case in cases)])
    return table(rows, ["`fit` / `predict`", *(_SHAPE_TITLES[case] for case in cases)])


def benchmark(name: str) -> str:
    result = results.read(results.COMMITTED / "benchmark" / f"{name}.json")
    machine = "{cores} cores ({processor}), {backend}, Keras {keras}".format(**result["environment"])
    return f"Measured on {machine}, with `--rounds {result['rounds']}`.\n\n{compare.markdown(result)}"


def shapes() -> str:
    rows = [
        [name, "x".join(map(str, case.image_shape)), "/".join(map(str, case.level_sizes)), case.batch_size]
        for name, case in CASES.items()
    ]
    return table(rows, ["Shape", "Image", "Classes", "Batch"])
