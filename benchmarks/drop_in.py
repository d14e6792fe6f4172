"""scikit-learn's own forest tests, from its installed package, with our two classes swapped in.

A test counts if it makes one of our estimators. This lists those that fail, and exits with 1 if
fewer than WANTED pass.
"""

import argparse
import functools
from collections import Counter

import pytest
import sklearn.ensemble

import gpuforest
from benchmarks import report

WANTED = 135
NAMES = ("RandomForestClassifier", "RandomForestRegressor")


class Swap:
    """A plugin for pytest, which notes the outcome of each test that touches our classes."""

    def __init__(self):
        self.touched, self.passed, self.failures = False, 0, Counter()

    def watch(self, estimator):
        construct = estimator.__init__

        @functools.wraps(construct)
        def noted(*arguments, **keywords):
            self.touched = True
            construct(*arguments, **keywords)

        estimator.__init__ = noted
        return estimator

    def pytest_sessionstart(self):
        for name in NAMES:
            setattr(sklearn.ensemble, name, self.watch(getattr(gpuforest, name)))

    def pytest_collection_modifyitems(self, items):
        others = ("ExtraTrees", "RandomTreesEmbedding")
        items[:] = [item for item in items if not any(name in item.name for name in others)]

    def pytest_runtest_setup(self):
        self.touched = False

    def pytest_runtest_makereport(self, item, call):
        if call.when != "call" or not self.touched:
            return
        if call.excinfo is None:
            self.passed += 1
        else:
            self.failures[item.originalname, call.excinfo.exconly().splitlines()[0][:90]] += 1


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", metavar="FILE")
    options, swap = parser.parse_args(), Swap()
    suite = "sklearn.ensemble.tests.test_forest"
    pytest.main(["--pyargs", suite, "-pno:cacheprovider", "--tb=no", "-qqrN"], [swap])
    failures = [
        {"test": test, "cases": cases, "cause": cause}
        for (test, cause), cases in swap.failures.items()
    ]
    summary = {"passed": swap.passed, "failed": swap.failures.total()}
    report.print_table("Failures", failures)
    report.print_table("scikit-learn's tests", [summary])
    report.write_json(options.json, {"summary": summary, "failures": failures})
    return int(swap.passed < WANTED)


if __name__ == "__main__":
    raise SystemExit(main())
