import os
import shutil

import pytest

from stackyard import Workspace
from stackyard.engine.machine import ONE_THREAD

os.environ.update(ONE_THREAD, STACKYARD_SECRET="for the tests")
# Workers and commands are other processes, which the filters in pyproject.toml do not reach.
os.environ["PYTHONWARNINGS"] = "error::DeprecationWarning,error::FutureWarning,error::PendingDeprecationWarning"


@pytest.fixture(scope="session")
def _workspace(tmp_path_factory):
    # One set of workers serves most tests, since starting them takes longer than the fits.
    with Workspace(tmp_path_factory.mktemp("workspace")) as workspace:
        yield workspace


@pytest.fixture
def ws(_workspace):
    """A workspace on an empty competition directory."""
    directory = _workspace.folder
    shared_paths = {directory / "output", directory / "output" / "store", directory / "output" / "logs"}
    for parent in (directory, directory / "output", directory / "output" / "store"):
        for path in parent.glob("*"):
            if path not in shared_paths and path.name != "scratch":
                shutil.rmtree(path) if path.is_dir() else path.unlink()
    (directory / "input").mkdir()
    return _workspace
