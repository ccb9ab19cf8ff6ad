import compileall
import os

import pytest


def pytest_configure(config):
    # Under PYTHONDONTWRITEBYTECODE, each of several hundred subprocesses would compile the package again.
    if "PYTEST_XDIST_WORKER" not in os.environ:
        compileall.compile_dir(config.rootpath / "irscope", quiet=1)


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """One cache for the whole run, so that the tests neither read nor fill the developer's own."""
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    os.environ["IRSCOPE_CACHE_DIR"] = str(shared / "cache")
    # Starting Inductor's workers takes longer than these scripts compile. The cache tests turn them on.
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    os.environ["OMP_NUM_THREADS"] = "1"  # the tests' workers already fill every core
