"""Time the contenders turn about, and lay the result out."""

from collections.abc import Sequence
from contextlib import ExitStack
from statistics import median

from tabulate import tabulate

from experiments.benchmark import parts, worker
from experiments.benchmark.cases import CASES, Case
from experiments.benchmark.remote import Remote, take_turns
from hdcaps_tf import device
from hdcaps_tf.common import Config

TASKS = ("fit", "predict")
_COSTS = {
    "First step, s": ("first_step_seconds", ".1f"),
    "Peak memory, GB": ("peak_memory_gb", ".1f"),
    "Share of matrix-product rate": ("matmul_share", ".0%"),
}


def measure(cases: Sequence[str], rounds: int) -> Config:
    """Run the benchmark."""
    dtypes = ("float32", "bfloat16") if device.has_bfloat16() else ("float32",)
    rates = {dtype: parts.matmul_rate(dtype) for dtype in dtypes}
    shapes = {name: CASES[name].lengthened(device.on_cpu()) for name in cases}
    return {
        "environment": device.describe(),
        "seed": 0,
        "rounds": rounds,
        "cases": [{"case": name, **case._asdict()} for name, case in shapes.items()],
        "matmul_gflops": {dtype: round(rate / 1e9) for dtype, rate in rates.items()},
        "parts": parts.measure(),
        "rows": [row for name, case in shapes.items() for row in _measure_case(name, case, rounds, rates)],
    }


def markdown(result: Config) -> str:
    """The result as two tables and a sentence."""
    rows = {(r["case"], r["task"], r["source"], r["contender"]): r for r in result["rows"]}
    speeds, costs = [], []
    for key in dict.fromkeys(key[:3] for key in rows):
        plain, ours, wide = (rows.get((*key, name), {}) for name in ("plain", "default", "float32"))
        speeds.append(
            {
                **dict(zip(("Shape", "Call", "Input"), key, strict=True)),
                "Plain, images/s": f"{plain['images_per_second']:,.1f}",
                "Ours, images/s": f"{ours['images_per_second']:,.1f}",
                f"Ratio in {ours['dtype']}": f"**{ours['ratio']:.2f}x**",
                **({"Ratio in float32": f"{wide['ratio']:.2f}x"} if wide else {}),
            }
        )
        if ours["source"] == "arrays":
            pairs = {title: f"{plain[k]:{f}} / {ours[k]:{f}}" for title, (k, f) in _COSTS.items()}
            costs.append({"Plain / ours": ours["case"], "Call": ours["task"], **pairs})
    tables = (tabulate(table, "keys", "pipe", disable_numparse=True) for table in (speeds, costs))
    rates = " and ".join(f"{rate:,} GFLOP/s in {dtype}" for dtype, rate in result["matmul_gflops"].items())
    others = (
        "The augmented pipeline alone gives {pipeline_images_per_second:,} images a second at 32 pixels. "
        "On 100,000 rows of the CIFAR-100 tree `report` takes {report_seconds} s "
        "and `decode` {decode_seconds} s."
    ).format(**result["parts"])
    return "\n\n".join([*tables, f"A large matrix product runs at {rates}. {others}\n"])


def _measure_case(case: str, shape: Case, rounds: int, rates: dict[str, float]) -> list[Config]:
    print(f"Timing {case}", flush=True)
    rows = []
    with ExitStack() as stack:
        names = ("plain", "default", "float32") if device.has_bfloat16() else ("plain", "default")
        remotes = {name: stack.enter_context(Remote(name, shape)) for name in names}
        for task in TASKS:
            flops = remotes["plain"].call("flops", task)
            first_step = {name: remote.call("warm_up", task) for name, remote in remotes.items()}
            for source in worker.sources():
                turns = take_turns(remotes, task, source, rounds)
                for name, remote in remotes.items():
                    facts, speed = remote.call("facts"), median(turns[name])
                    rows.append(
                        {
                            **{"case": case, "task": task, "source": source, "contender": name},
                            "dtype": facts["dtype"],
                            "images_per_second": round(speed, 1),
                            "ratio": round(speed / median(turns["plain"]), 3),
                            "first_step_seconds": round(first_step[name], 2),
                            "peak_memory_gb": round(facts["peak_memory_gb"], 2),
                            "matmul_share": round(speed * flops / rates[facts["dtype"]], 3),
                            "turns": [round(turn, 1) for turn in turns[name]],
                        }
                    )
    return rows
