"""The generated tables of the README and the docs, from the committed results."""

import re
from collections.abc import Callable

from experiments.docs import api, claims, rows, scores, speed

BLOCK = re.compile(r"<!-- generated: (.+?) -->\n.*?<!-- end -->", re.DOTALL)
_BLOCKS: dict[str, Callable[..., str]] = {
    "api": api.reference,
    "scale": speed.scale,
    "rows": rows.hd_rows,
    "le-rows": rows.le_rows,
    "ablations": claims.ablations,
    "convergence": claims.convergence,
    "table1": scores.table1,
    "curves": scores.curves,
    "headline": scores.headline,
    "le-headline": scores.le_headline,
    "le-dropout": scores.le_dropout,
    "le-parameters": scores.le_parameters,
    "own-images": scores.own_images,
    "predict-timing": speed.predict_timing,
    "time-to-accuracy": speed.time_to_accuracy,
    "le-timing": speed.le_timing,
    "speedups": speed.speedups,
    "benchmark": speed.benchmark,
    "shapes": speed.shapes,
}


def fill(text: str) -> str:
    """Replace what stands between each `<!-- generated: name arguments -->` and `<!-- end -->`."""

    def block(match: re.Match[str]) -> str:
        name, *arguments = match[1].split()
        return f"<!-- generated: {match[1]} -->\n{_BLOCKS[name](*arguments).strip()}\n<!-- end -->"

    return BLOCK.sub(block, text)
