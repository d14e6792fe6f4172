import pytest


def pytest_addoption(parser):
    parser.addoption(
        "--skip-missing",
        action="store_true",
        help="skip the tests that need a package which is not installed; fail if none is left",
    )
    parser.addoption("--no-pool", action="store_true", help="turn CuPy's memory pool off")


def pytest_configure(config):
    if config.option.no_pool:
        import cupy

        cupy.cuda.set_allocator(None)
    config.addinivalue_line("markers", "cuda: runs kernels, on the GPU or else in the host harness")
    config.addinivalue_line("markers", "large: needs gigabytes, and runs only with -m large")


def pytest_collection_modifyitems(config, items):
    if "large" not in config.option.markexpr:
        config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker("large")])
        items[:] = [item for item in items if not item.get_closest_marker("large")]


def has_gpu():
    import cupy

    return cupy.is_available() and cupy.RawModule.__module__.startswith("cupy")


def _skip_if_missing(config, report, error):
    if report.failed and config.option.skip_missing and isinstance(error, ModuleNotFoundError):
        report.outcome, report.longrepr = "skipped", (report.nodeid, 0, str(error))
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    report = yield
    error = report.call.excinfo.value.__cause__ if report.failed else None
    return _skip_if_missing(collector.config, report, error)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    return _skip_if_missing(item.config, (yield), call.excinfo and call.excinfo.value)


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    worker = hasattr(session.config, "workerinput")
    if session.config.option.skip_missing and not worker and "passed" not in reporter.stats:
        session.exitstatus = session.exitstatus or pytest.ExitCode.NO_TESTS_COLLECTED


def pytest_terminal_summary(terminalreporter):
    where = "on a GPU" if has_gpu() else "in the host harness only: there is no GPU"
    terminalreporter.write_line(f"CUDA kernels run {where}")


def pytest_itemcollected(item):
    if "cuda" in item.fixturenames:
        item.add_marker(pytest.mark.cuda)


@pytest.fixture
def cuda():
    """Makes device="cuda" work: on the GPU if there is one, else in the host harness."""
    if has_gpu():
        yield
    else:
        from tests.harness import emulated_gpu

        with emulated_gpu():
            yield


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request):
    if request.param == "cuda":
        request.getfixturevalue("cuda")
    return request.param
