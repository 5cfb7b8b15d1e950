#!/usr/bin/env bash
# Installs the project into two new environments, as a user would, and runs it from another folder.
# A wheel gets the oldest Keras and TensorFlow that setup.cfg allows, and the last commit gets the newest.
set -euo pipefail
project=$(cd "$(dirname "$0")/.." && pwd)
# A version manager may choose another interpreter outside the project.
python=$("${PYTHON:-python3}" -c 'import sys; print(sys.executable)')
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

oldest() { sed -n "s/^ *$1>=\([0-9.]*\)$/$1==\1.0/p" "$project/setup.cfg"; }

# A command must succeed and write nothing to standard error.
quietly() {
    "$@" 2> noise || { cat noise; exit 1; }
    [ ! -s noise ] || { echo "Noise from $*:"; cat noise; exit 1; }
}

# It must fail, and name an extra.
asks_for() {
    if "${@:2}" 2> message || ! grep -F "[$1]" message; then cat message; exit 1; fi
}

use() {
    "$1/bin/python" -m pip list 2> /dev/null | grep -E '^(keras|tensorflow) '
    quietly "$1/bin/python" -m experiments.table1 --quick --models hd-capsnet --train-size 64 --epochs 1 --output "$1/table"
    "$1/bin/python" - << 'PYTHON'
from pathlib import Path
from PIL import Image
for colour in ("red", "blue"):
    Path("images", colour).mkdir(parents=True, exist_ok=True)
    for i in range(10):
        image = Image.new("RGB", (16, 16), colour)
        image.putpixel((i, i), (0, 255, 0))
        image.save(f"images/{colour}/{i}.png")
PYTHON
    quietly "$1/bin/hdcaps" train images --output "$1/model.keras" --epochs 1 --image-size 16 --head "$2"
    quietly "$1/bin/hdcaps" evaluate "$1/model.keras" images --report "$1/report"
}

git clone --quiet "$project" source
for name in oldest newest; do "$python" -m venv $name; done

oldest/bin/python -m pip wheel --quiet --no-deps --wheel-dir wheels ./source
oldest/bin/python -m pip install --quiet "$(echo wheels/*.whl)[backbones]" "$(oldest keras)" "$(oldest tensorflow)" pytest hypothesis
use oldest capsules
mv source/tests source/pyproject.toml .
oldest/bin/python -m pytest --quiet tests/test_backbones.py tests/test_stored_formats.py
rm -rf oldest tests

newest/bin/python -m pip install --quiet "git+file://$project"
use newest softmax
asks_for backbones newest/bin/hdcaps train images --output other.keras --backbone hf://timm/resnet18.a1_in1k
asks_for export newest/bin/hdcaps export newest/model.keras --format onnx --output model.onnx
