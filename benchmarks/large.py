"""Seconds per stage and peak memory of gpuforest alone, from 1 to 50 million rows."""

from benchmarks import speed
from benchmarks.measure import OURS
from benchmarks.workloads import Job

JOBS = {
    "linear": Job("linear", leaf=50),
    "honest": Job("honest", ("predict", "predict_std"), leaf=50),
    "defaults": Job("defaults"),
    "forest": Job("forest", leaf=50),
}


def main():
    parser = speed.make_parser(__doc__)
    parser.add_argument("--model", choices=JOBS, default="linear")
    parser.set_defaults(rows=[millions * 10**6 for millions in (1, 3, 10, 50)], passes=1)
    options = parser.parse_args()
    return speed.run(JOBS[options.model], [OURS], options)


if __name__ == "__main__":
    raise SystemExit(main())
