"""The engines give the same predictions, also after kills, crashes and hangs. These tests use real processes."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import time

import psutil
import pytest
from helpers import COMMAND, TINY_PORTFOLIO, get_computed_fit_count, run_cli, write_file, write_sample_competition

from stackyard import UserError, Workspace
from stackyard.engine.machine import get_available_memory

pytestmark = pytest.mark.skipif(os.name != "posix", reason="these send POSIX signals")

MODELS = """
import os, time
import numpy as np
from sklearn.linear_model import LogisticRegression

class Slow(LogisticRegression):
    def fit(self, x, y):
        with open("fits.txt", "a") as file:
            file.write("started\\n")
        time.sleep(0.15)
        return super().fit(x, y)
class Raises(LogisticRegression):
    def fit(self, x, y):
        raise ValueError("this fit fails")
class Crashes(LogisticRegression):
    def fit(self, x, y):
        os.kill(os.getpid(), 9)
class Oversized(LogisticRegression):
    def fit(self, x, y):
        np.ones(2**50, "uint8")
class Hangs(LogisticRegression):
    def fit(self, x, y):
        time.sleep(600)
class Blank(LogisticRegression):
    def predict_proba(self, x):
        return np.full((len(x), 2), np.nan)
"""
RUN = ["run", "portfolio=tiny", "metric=auc", "engine.workers=2"]
FIT_COUNT = 35  # four members, two stackers and a blend, on five folds


def write_competition_with_models(directory, *names):
    write_sample_competition(directory)
    write_file(directory / "mine.py", MODELS)
    for name in names:
        write_file(directory / f"conf/model/{name}.yaml", f"classifier: {{_target_: mine.{name.title()}}}\n")
    portfolio = TINY_PORTFOLIO.replace("members: [", f"members: [{', '.join(names)}, ")
    write_file(directory / "conf/portfolio/tiny.yaml", portfolio)


def start_command(directory, *arguments):
    return subprocess.Popen(
        [*COMMAND, *arguments],
        cwd=directory,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    )


def wait_until(condition, timeout=60):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def count_stored_fits(directory):
    return len(list(directory.glob("output/store/fits/*.npz")))


def read_submission_bytes(directory):
    return (directory / "output/submission.csv").read_bytes()


def has_exited(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.fixture(scope="module")
def expected_submission(tmp_path_factory):
    """The submission of a run with no fault."""
    directory = tmp_path_factory.mktemp("reference")
    write_competition_with_models(directory, "slow")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        Workspace().stage(*RUN)
    assert count_stored_fits(directory) == FIT_COUNT
    return read_submission_bytes(directory)


@pytest.fixture
def directory(tmp_path, monkeypatch):
    """The working directory, with a competition whose portfolio has the model `slow`."""
    write_competition_with_models(tmp_path, "slow")
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize("stop_signal", ["SIGKILL", "SIGINT"])
def test_a_stopped_command_leaves_no_process_and_loses_no_fit(directory, expected_submission, stop_signal, capsys):
    command = start_command(directory, *RUN)
    wait_until(lambda: count_stored_fits(directory) >= 2)
    workers = psutil.Process(command.pid).children(recursive=True)
    if stop_signal == "SIGKILL":
        command.kill()
    else:
        os.killpg(command.pid, signal.SIGINT)
    assert "Traceback" not in command.communicate(timeout=20)[0]
    assert len(workers) == 2 + (sys.platform == "linux")  # On Linux the third process is the fork server.
    wait_until(lambda: all(map(has_exited, workers)))
    stored_count = count_stored_fits(directory)
    Workspace().stage(*RUN)
    assert get_computed_fit_count(capsys) == FIT_COUNT - stored_count
    assert read_submission_bytes(directory) == expected_submission
    assert not list(directory.glob("output/store/scratch/*/"))


def test_a_killed_worker_or_fork_server_loses_only_the_running_fit(directory, expected_submission):
    command = start_command(directory, *RUN)
    for stored_count, child_index in ((1, -1), (3, 0)):  # a worker, and then the fork server
        wait_until(lambda count=stored_count: count_stored_fits(directory) >= count)
        psutil.Process(command.pid).children(recursive=True)[child_index].kill()
    assert get_computed_fit_count(command.communicate(timeout=100)[0]) == FIT_COUNT
    assert read_submission_bytes(directory) == expected_submission


def test_workers_that_are_not_forked_give_the_same_bytes(directory, expected_submission, monkeypatch):
    monkeypatch.setattr("stackyard.engine.local._CAN_FORK", False)
    write_competition_with_models(directory, "slow", "crashes")
    Workspace().stage(*RUN)
    assert read_submission_bytes(directory) == expected_submission


def test_two_commands_share_the_fits(directory, expected_submission):
    commands = [start_command(directory, *RUN) for _ in range(2)]
    assert sum(get_computed_fit_count(command.communicate(timeout=100)[0]) for command in commands) == FIT_COUNT
    assert (directory / "fits.txt").read_text().count("started") == 5
    assert read_submission_bytes(directory) == expected_submission


def test_failing_members_are_named_and_the_others_finish(ws, capsys):
    write_competition_with_models(ws.folder, "raises", "crashes", "oversized", "blank")
    ws.run(portfolio="tiny", metric="auc", cv__folds=2)
    printed = capsys.readouterr().out
    for message in (
        "ValueError: this fit fails",
        "crashes failed: Its worker died",
        "MemoryError",
        "blank failed: The model predicted NaN",
        "Submission 1",
        "Failed, and left out",
    ):
        assert message in printed


def test_a_hung_fit_is_stopped(ws, capsys):
    write_competition_with_models(ws.folder, "hangs")
    with pytest.raises(UserError, match="No member could be trained"):
        ws.train(model="hangs", metric="auc", engine__timeout=1)
    assert "hangs failed: A fit was still running after 1 s" in capsys.readouterr().out


@pytest.mark.skipif(sys.platform != "linux", reason="it mounts a small file system")
def test_a_full_disk_loses_nothing(directory, expected_submission, capsys):
    output = directory / "output"
    output.mkdir()
    mount_command = ["mount", "-t", "tmpfs", "-o", "size=300k", "tmpfs", output]
    if subprocess.run(mount_command, capture_output=True, check=False).returncode:
        pytest.skip("mounting a small file system needs root")
    try:
        with pytest.raises(UserError, match="is full"):
            Workspace().stage(*RUN)
        stored_count = count_stored_fits(directory)
        subprocess.run(["mount", "-o", "remount,size=50m", output], check=True)
        Workspace().stage(*RUN)
        assert get_computed_fit_count(capsys) == FIT_COUNT - stored_count
        assert read_submission_bytes(directory) == expected_submission
    finally:
        subprocess.run(["umount", "-l", output], check=True)


def test_input_is_never_written(ws):
    write_sample_competition(ws.folder)
    paths = [ws.folder / "input", *(ws.folder / "input").iterdir()]
    modification_times = [path.stat().st_mtime_ns for path in paths]
    ws.run(portfolio="tiny", metric="auc", cv__folds=2)
    for stage, setting in (("submit", "to=input/train.csv"), ("run", "output=input/out")):
        with pytest.raises(UserError, match="input"):
            ws.stage(stage, setting)
    assert [path.stat().st_mtime_ns for path in paths] == modification_times


def test_the_memory_limit_of_a_container_applies(tmp_path):
    write_file(tmp_path / "memory.max", "1000\n")
    write_file(tmp_path / "memory.stat", "anon 300\nfile 600\n")
    assert get_available_memory(tmp_path) == 700


@pytest.mark.parametrize(
    ("membership", "limit_file", "usage_key"),
    [
        ("0::/slurm/job/step", "slurm/job/memory.max", "anon"),
        ("4:memory:/job", "memory/job/memory.limit_in_bytes", "total_rss"),
    ],
)
def test_the_memory_limit_of_a_batch_job_applies(tmp_path, membership, limit_file, usage_key):
    write_file(tmp_path / "membership", f"5:cpu,cpuacct:/other\n{membership}\n")
    write_file(tmp_path / limit_file, "1000\n")
    write_file((tmp_path / limit_file).with_name("memory.stat"), f"{usage_key} 400\n")
    assert get_available_memory(tmp_path, tmp_path / "membership") == 600


def test_a_limit_on_file_size_is_named(directory):
    command = ["sh", "-c", 'ulimit -f 8; exec "$@"', "sh", *COMMAND, *RUN]
    result = subprocess.run(command, capture_output=True, text=True, check=False, timeout=100)
    assert (result.returncode, "ulimit -f" in result.stderr, "Traceback" in result.stderr) == (1, True, False)


def test_a_library_that_cannot_load_fails_only_its_members(directory, monkeypatch, capsys):
    write_sample_competition(directory)
    write_file(directory / "broken/lightgbm.py", "raise OSError('libomp.dylib: image not found')\n")
    monkeypatch.syspath_prepend(directory / "broken")  # The workers inherit sys.path.
    Workspace().stage(*RUN, "cv.folds=2")
    printed = capsys.readouterr().out
    for message in ("lightgbm failed", "brew install libomp", "Submission 1"):
        assert message in printed


@pytest.fixture
def cluster(tmp_path_factory):
    """A scheduler and two worker processes on loopback, in a directory that holds none of the user's files."""
    pytest.importorskip("distributed")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    worker_directory, address = tmp_path_factory.mktemp("cluster"), f"tcp://127.0.0.1:{port}"
    local_options = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    commands = [["scheduler", "--port", str(port), *local_options]] + [
        ["worker", address, "--no-nanny", "--nthreads", "1", *local_options]
    ] * 2
    processes = [
        subprocess.Popen([sys.executable, "-m", "dask", *arguments], cwd=worker_directory, stderr=subprocess.DEVNULL)
        for arguments in commands
    ]
    from distributed import Client

    with Client(address, timeout=60) as client:
        client.wait_for_workers(2, timeout=60)
    yield address, processes[1:], worker_directory
    for process in processes:
        process.kill()
        process.wait()


def test_dask_matches_local_and_survives_a_lost_worker(tmp_path, cluster, expected_submission):
    address, workers, worker_directory = cluster
    write_competition_with_models(tmp_path, "slow")
    command = start_command(tmp_path, "run", "portfolio=tiny", "metric=auc", "engine=dask", f"engine.address={address}")
    wait_until(lambda: count_stored_fits(tmp_path) >= 1)
    workers[0].kill()
    assert get_computed_fit_count(command.communicate(timeout=120)[0]) == FIT_COUNT
    assert read_submission_bytes(tmp_path) == expected_submission
    assert 5 <= (worker_directory / "fits.txt").read_text().count("started") <= 6
    shutil.rmtree(tmp_path / "output")
    write_file(tmp_path / "unguarded.py", f"import stackyard\nstackyard.Workspace().stage(*{RUN}, 'engine=dask')\n")
    subprocess.run([sys.executable, "unguarded.py"], cwd=tmp_path, capture_output=True, check=True, timeout=200)
    assert read_submission_bytes(tmp_path) == expected_submission


def test_a_budget_on_dask_is_stored_and_continued_locally(tmp_path, cluster):
    write_sample_competition(tmp_path)
    write_file(tmp_path / "conf/portfolio/few.yaml", "bags: 1\nlevels: [[linear]]\nmembers: [linear, knn]")
    run = ("run", "portfolio=few", "metric=auc", "cv.folds=2", "budget=600")  # It ends early, with nothing to add.
    assert get_computed_fit_count(run_cli(tmp_path, *run, "engine=dask", f"engine.address={cluster[0]}")) >= 8
    expected = read_submission_bytes(tmp_path)
    assert get_computed_fit_count(run_cli(tmp_path, *run)) == 0
    assert read_submission_bytes(tmp_path) == expected


def test_a_sweep_through_the_joblib_launcher(tmp_path):
    write_sample_competition(tmp_path)
    write_file(tmp_path / "conf/model/mine.yaml", "classifier: {_target_: sklearn.naive_bayes.GaussianNB}\n")
    run_cli(tmp_path, "train", "-m", "hydra/launcher=joblib", "model=linear,mine", "bag.rows=0.6,0.9", "metric=auc")
    names = sorted(path.name for path in (tmp_path / "output/predictions").iterdir())
    assert names == ["linear-rows_0.6", "linear-rows_0.9", "mine-rows_0.6", "mine-rows_0.9"]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["conf", "input", "output"]
    assert get_computed_fit_count(run_cli(tmp_path, "train", "model=mine", "bag.rows=0.9")) == 0
