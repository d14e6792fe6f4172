import pytest


def pytest_configure(config):
    config.addinivalue_line("markers", "cuda: runs kernels, on the GPU or else in the host harness")
    config.addinivalue_line("markers", "large: needs gigabytes, and runs only with -m large")


def pytest_collection_modifyitems(config, items):
    if "large" not in config.option.markexpr:
        config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker("large")])
        items[:] = [item for item in items if not item.get_closest_marker("large")]


def has_gpu():
    import cupy

    return cupy.is_available()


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
