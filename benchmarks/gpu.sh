#!/usr/bin/env bash
# Prove the CUDA back end on a real GPU, then time it. No stage needs the network or another stage.
#
#   benchmarks/gpu.sh FOLDER [STAGE...]      all stages if none is named
#
# Each stage leaves STAGE.log in FOLDER, and a benchmark its JSON too. A failed stage does not stop
# the rest, but the script then exits with 1. PYTHON names the interpreter.
set -uo pipefail

all_stages=(tests memcheck racecheck table gpu-peers host-peers large cold-cache shapes calls)
if (($# == 0)); then
    echo "usage: $0 FOLDER [STAGE...]; the stages are ${all_stages[*]}" >&2
    exit 2
fi
mkdir -p "$1" && folder=$(realpath "$1") || exit 2
shift
(($#)) || set -- "${all_stages[@]}"
cd "$(dirname "$0")/.." || exit 2
python=${PYTHON:-python3}

# bench NAME MODULE [ARGUMENT...] writes NAME.json.
bench() { "$python" -m "benchmarks.$2" "${@:3}" --json "$folder/$1.json"; }

sanitize() {
    compute-sanitizer --tool "$1" --error-exitcode 1 "$python" -m pytest -q -m cuda tests/backends
}

run_stage() {
    case $1 in
    tests) "$python" -m pytest -q -m cuda ;;
    memcheck | racecheck) sanitize "$1" ;;
    table) bench table targets --tables gpu ;;
    gpu-peers) bench gpu-peers targets --tables gpu-peers ;;
    host-peers) bench host-peers targets --tables gpu-host-peers ;;
    large)
        bench large-50m speed gpu-50m --device cuda
        bench large-4gb speed gpu-4gb --device cuda
        ;;
    cold-cache) bench cold-cache calls --parts startup --device cuda ;;
    shapes)
        for workload in gpu-forest gpu-defaults; do
            local ours=(speed "$workload" --device cuda --peers)
            for data in skewed discrete gappy; do
                bench "$workload-$data" "${ours[@]}" --data "$data"
            done
            bench "$workload-wide" "${ours[@]}" --rows 1e5 --columns 1000 --queries 1e5
        done
        ;;
    calls) bench calls calls --parts calls serving --inputs array frame --device cuda ;;
    *) echo "No stage $1; the stages are ${all_stages[*]}" && false ;;
    esac
}

# Without a device the tests would all be skipped, and the stage would seem to pass.
"$python" -c "import cupy; print(cupy.cuda.runtime.getDeviceProperties(0)['name'].decode())" || exit 1

status=0
for stage in "$@"; do
    echo "== $stage"
    (
        set -e
        run_stage "$stage"
    ) 2>&1 | tee "$folder/$stage.log"
    if (($? != 0)); then
        echo "== $stage failed"
        status=1
    fi
done
exit $status
