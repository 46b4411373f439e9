#!/usr/bin/env bash
# Run every CUDA check, then the GPU benchmarks: scripts/gpu.sh [FOLDER OF WHEELS] [FILE FOR THE FIGURES]
# With wheels, the machine needs only torch, and nothing is fetched or left installed. See docs/gpu.md.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
python=${PYTHON:-python3}
figures=$(realpath -m "${2:-gpu.json}")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

if [ -n "${1:-}" ]; then
    "$python" -m pip install --quiet --no-index --no-deps --no-compile --target "$scratch/site" "$1"/*.whl
    export PYTHONPATH="$scratch/site${PYTHONPATH:+:$PYTHONPATH}"
fi
cd "$scratch" # in the checkout, the source folder would hide the wheel
"$python" -c 'import sys, torch, zsgzoo.api, zsgzoo.methods
print(torch.cuda.get_device_name(), torch.__version__) if torch.cuda.is_available() else sys.exit("torch finds no GPU.")'

status=0
timeout 270 "$python" -m pytest -q -m cuda --numprocesses auto --maxprocesses 8 --dist worksteal -p no:cacheprovider \
    "$root"/tests/test_{cuda,kernels}.py || status=$?
timeout 300 "$python" "$root/scripts/benchmark.py" gpu --through api --out "$figures" || status=$?
exit $status
