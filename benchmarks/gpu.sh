#!/usr/bin/env bash
# Prove the CUDA back end on a real GPU, then time it. No stage needs the network or another stage.
#
#   benchmarks/gpu.sh FOLDER [STAGE...]      all stages if none is named
#
# The stage "first" gives the most for its time. Each stage leaves STAGE.log in FOLDER, and a
# benchmark its JSON too. A stage that tested or compared nothing fails. That does not stop the
# rest, but the script then exits with 1. PYTHON names the interpreter.
#
# REHEARSAL=1 tries the script itself without a GPU: tiny jobs, in the host harness. Its seconds
# mean nothing.
set -uo pipefail

sanitizers=(memcheck racecheck synccheck initcheck)
all_stages=(first tests "${sanitizers[@]}" table profile cpu gpu-peers host-peers large)
all_stages+=(cold-cache shapes calls)
if (($# == 0)); then
    echo "usage: $0 FOLDER [STAGE...]; the stages are ${all_stages[*]}" >&2
    exit 2
fi
mkdir -p "$1" && folder=$(realpath "$1") || exit 2
shift
(($#)) || set -- "${all_stages[@]}"
cd "$(dirname "$0")/.." || exit 2
python=${PYTHON:-python3}
[[ -z ${REHEARSAL:-} ]] || export PYTHONPATH=$PWD/tests/harness/rehearsal:$PWD

# Each method of the CUDA back end beside the CPU's.
twins=(tests/backends/cuda/test_{growing,lookup,local}.py)

# bench NAME MODULE [ARGUMENT...] writes NAME.json.
bench() { "$python" -m "benchmarks.$2" "${@:3}" --json "$folder/$1.json"; }

device_tests() { "$python" -m pytest -q -m cuda --skip-missing -n auto --maxprocesses 8 "$@"; }

# CuPy's pool would hide an overrun from one array into the next, and old values in fresh memory.
sanitize() {
    local tool=(compute-sanitizer --tool "$1" --error-exitcode 1)
    # It would warn of CuPy's own scan.
    [[ $1 != racecheck ]] || tool+=(--kernel-name-exclude kns=cupy_)
    [[ -z ${REHEARSAL:-} ]] || tool=()
    "${tool[@]}" "$python" -m pytest -q -m cuda --skip-missing --no-pool "${twins[@]}"
}

# A part that fails marks its stage, and lets the other parts run.
run_stage() {
    local failed=0
    trap 'failed=1' ERR
    case $1 in
    first)
        "$python" -m gpuforest --device cuda --rows 0
        device_tests "${twins[@]}"
        bench first targets --tables gpu --workloads gpu-forest gpu-linear gpu-defaults
        ;;
    tests) device_tests ;;
    memcheck | racecheck | synccheck | initcheck) sanitize "$1" ;;
    table) bench table targets --tables gpu ;;
    profile) bench profile breakdown gpu-defaults-10k gpu-defaults gpu-forest gpu-linear ;;
    cpu) bench cpu targets --tables gpu-cpu ;;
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
    calls) bench calls calls --parts calls frames serving --inputs array frame --device cuda ;;
    *) echo "No stage $1; the stages are ${all_stages[*]}"; false ;;
    esac
    return $failed
}

# Without a device the tests would run in the host harness, and seem to pass.
"$python" -c "import cupy; print(cupy.cuda.runtime.getDeviceProperties(0)['name'].decode())" || exit 1

status=0
for stage in "$@"; do
    echo "== $stage"
    SECONDS=0
    run_stage "$stage" 2>&1 | tee "$folder/$stage.log"
    if (($? == 0)); then
        echo "== $stage passed in $SECONDS s"
    else
        echo "== $stage FAILED"
        status=1
    fi
done
exit $status
