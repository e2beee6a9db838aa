"""Test loss and wall time of stackyard and its peers on scored competitions.

A system is a portfolio (quick, default, best), budget=SECONDS, notebook or autogluon. On a forecast, autogluon is its
forecaster. `baseline:budget=30` is the stackyard that --baseline has installed. With --systems and no name, the stored
results are only printed.
"""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from common import (
    BENCHMARKS_DIRECTORY,
    WORK_DIRECTORY,
    Results,
    get_metric,
    list_competitions,
    load_scorer,
    make_parser,
    print_table,
    read_time_shares,
    run_stage,
)

PEERS = {"notebook": (["run_notebook.py"], 400), "autogluon": (["run_autogluon.py", "300"], 900)}  # with timeouts
PEER_PACKAGES = ("torch", "autogluon.tabular[lightgbm,catboost,xgboost,fastai]==1.6.3", "autogluon.timeseries==1.6.3")
SCORE_METRICS = ("auc", "accuracy", "qwk", "f1", "gini")  # The loss of each is one minus its score.


def install_peers():
    """Return the Python of an environment with the peers, which is created on first use."""
    environment = BENCHMARKS_DIRECTORY / ".peers"
    if not (environment / "ready").exists():
        subprocess.run([sys.executable, "-m", "venv", environment], check=True)
        for package in PEER_PACKAGES:
            subprocess.run([environment / "bin" / "pip", "install", "--quiet", package], check=True)
        # It fails beside a CPU build of torch, and the forecaster then silently omits its nets.
        subprocess.run([environment / "bin" / "pip", "uninstall", "--quiet", "--yes", "torchvision"], check=True)
        (environment / "ready").touch()
    return environment / "bin" / "python"


def run_peer(system, directory, arguments):
    (script, *options), timeout = PEERS[system]
    if system == "autogluon" and "series" in json.loads((directory / "task.json").read_text()):
        script = "run_autogluon_timeseries.py"
    command = [arguments.peers or install_peers(), "-B", arguments.data / "tools" / script, directory, *options]
    try:
        printed = subprocess.run(command, capture_output=True, text=True, check=True, timeout=timeout).stdout
    except subprocess.TimeoutExpired:
        return {"wall_s": timeout, "loss": None}
    return {key: json.loads(printed.splitlines()[-1])[key] for key in ("wall_s", "loss")}


def run_stackyard(system, directory, arguments):
    version, _, setting = system.rpartition(":")
    python = arguments.baseline.absolute() if version else sys.executable
    output = WORK_DIRECTORY / re.sub(r"\W", "_", system) / directory.name
    if "=" not in setting:
        setting = f"portfolio={setting}"
    shutil.rmtree(output, ignore_errors=True)
    wall_seconds, printed = run_stage("run", directory, output, setting, python=python)
    loss, is_score = (
        load_scorer(arguments)(directory, output / "submission.csv"),
        get_metric(directory) in SCORE_METRICS,
    )
    cv_score = float(re.findall(r"\(CV \w+ ([-\d.e]+)", printed)[-1])
    row = {"wall_s": round(wall_seconds, 1), "loss": round(loss, 6)}
    row |= {"cv_loss": round(1 - cv_score if is_score else cv_score, 6), **read_time_shares(output, wall_seconds)}

    submission = (output / "submission.csv").read_bytes()
    rerun_seconds, reprinted = run_stage("run", directory, output, setting, python=python)
    is_same = "Fits: 0 computed" in reprinted and submission == (output / "submission.csv").read_bytes()
    if "Failed" in printed or not is_same:
        raise SystemExit(f"A member failed, or the rerun fitted something or wrote other bytes:\n{printed}{reprinted}")
    row["rerun_s"] = round(rerun_seconds, 2)
    return row


def print_summary(rows):
    results = pd.DataFrame(rows).set_index(["task", "system"]).select_dtypes("number")
    losses = results["loss"].unstack()
    print("Test loss\n")
    print_table(losses, 5)
    references = [system for system in losses if system in PEERS or system.startswith("baseline:")]
    for reference in references:
        ratios = losses.drop(columns=references).div(losses[reference], axis=0).dropna(how="all")
        summary = {
            "geometric mean": np.exp(np.log(ratios).mean()),
            "median": ratios.median(),
            "wins": (ratios <= 1).sum(),
        }
        print(f"Loss over that of {reference}\n")
        print_table(pd.concat([ratios, pd.DataFrame(summary).T]))
    for column in results.columns.drop("loss"):
        print(f"{column}\n")
        print_table(results[column].unstack().dropna(axis=1, how="all"), 5 if column == "cv_loss" else 2)


def main():
    parser = make_parser(__doc__)
    parser.add_argument("--systems", nargs="*", default=["quick", "default", "budget=30", "notebook", "autogluon"])
    parser.add_argument("--peers", type=Path, help="a Python that has the peers installed; by default one is created")
    parser.add_argument("--baseline", type=Path, help="a Python that has another version of stackyard installed")
    arguments, results = parser.parse_args(), Results("competitions")
    for directory in list_competitions(arguments):
        for system in arguments.systems:
            run_system = run_peer if system in PEERS else run_stackyard
            results.add_row({"task": directory.name, "system": system, **run_system(system, directory, arguments)})
    print_summary(results.read_rows())


if __name__ == "__main__":
    main()
