"""Shared by the benchmarks: running stackyard as a user does, scoring submissions, and storing results."""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import time
from functools import cache
from pathlib import Path

import pandas as pd

BENCHMARKS_DIRECTORY = Path(__file__).resolve().parent
WORK_DIRECTORY = BENCHMARKS_DIRECTORY / ".work"


def make_parser(description):
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    default_data = BENCHMARKS_DIRECTORY.parents[1] / "shared"
    parser.add_argument("--data", type=Path, default=default_data, help="holds competitions/, league/ and tools/")
    parser.add_argument("--only", nargs="*", help="names of competitions, or `competitions` or `league` for all there")
    return parser


def list_competitions(arguments):
    """Return the directories that `--only` names, or else those of the twelve plain competitions."""
    parents = arguments.data / "competitions", arguments.data / "league", WORK_DIRECTORY / "splits"
    directories = [directory for parent in parents for directory in sorted(parent.glob("*/"))]
    if not directories:
        raise SystemExit(f"There are no competitions in {arguments.data}. See docs/benchmarks.md.")
    names = set(arguments.only or ["competitions"])
    return [directory for directory in directories if {directory.name, directory.parent.name} & names]


def get_input_directory(directory):
    """Return a directory with the competition's files, and without its answers."""
    if (directory / "input").exists():
        return directory / "input"
    copy = WORK_DIRECTORY / "inputs" / directory.name
    if not copy.exists():
        answers = shutil.ignore_patterns("solution*", "task.json")
        shutil.copytree(directory, copy, ignore=answers, copy_function=shutil.copyfile)
        copy.chmod(0o755)
    return copy


def get_metric(directory):
    return json.loads((directory / "task.json").read_text())["metric"]


def run_command(*arguments, python=sys.executable):
    """Run stackyard in the environment of `python`, and return the wall time and the output."""
    start_time = time.perf_counter()
    WORK_DIRECTORY.mkdir(exist_ok=True)  # It has no conf/, so that another version uses its own.
    command = [python, "-m", "stackyard", *arguments]
    result = subprocess.run(command, cwd=WORK_DIRECTORY, capture_output=True, text=True, check=False)
    if result.returncode:
        raise SystemExit(result.stdout + result.stderr)
    return time.perf_counter() - start_time, result.stdout


def run_stage(stage, directory, output, *overrides, python=sys.executable):
    """Run `stage` on the competition in `directory`, and return the wall time and the output."""
    paths = f"input={get_input_directory(directory).absolute()}", f"output={output}"
    return run_command(stage, *paths, f"metric={get_metric(directory)}", *overrides, python=python)


def load_scorer(arguments):
    """Return the competitions' own loss function, of a directory and a submission. It shares no code with ours."""
    sys.dont_write_bytecode = True
    sys.path.insert(0, str(arguments.data / "tools"))
    from score import loss

    return lambda directory, file: float(loss(directory, file if isinstance(file, pd.DataFrame) else pd.read_csv(file)))


def read_time_shares(output, wall_seconds):
    """Return the shares of all cores' time inside the models' fit and predict calls, and in unused fits."""
    log = (output / "logs" / "stackyard.log").read_text()
    core_seconds = wall_seconds * len(os.sched_getaffinity(0))
    patterns = {"busy": r"fit and predict: ([\d.]+)", "unused": r"that are not used: ([\d.]+)"}
    matches = {name: re.search(pattern, log) for name, pattern in patterns.items()}
    return {name: round(float(match[1]) / core_seconds, 3) for name, match in matches.items() if match}


@cache
def get_provenance():
    cpu_info = Path("/proc/cpuinfo").read_text()
    processor, family = (re.search(rf"{key}\s*: (.*)", cpu_info)[1] for key in ("model name", "cpu family"))
    command = ["git", "rev-parse", "--short", "HEAD"]
    commit = subprocess.run(command, cwd=BENCHMARKS_DIRECTORY, capture_output=True, text=True, check=False).stdout
    return {"machine": f"{processor}, family {family}, {len(os.sched_getaffinity(0))} cores", "commit": commit.strip()}


class Results:
    """A file with one line of JSON per task and system. A new measurement replaces the previous one."""

    def __init__(self, name):
        self.path = BENCHMARKS_DIRECTORY / "results" / f"{name}.jsonl"

    def read_rows(self):
        return [json.loads(line) for line in self.path.read_text().splitlines()] if self.path.exists() else []

    def add_row(self, new_row):
        new_row = new_row | get_provenance()
        rows = {(row["task"], row["system"]): row for row in [*self.read_rows(), new_row]}
        self.path.parent.mkdir(exist_ok=True)
        self.path.write_text("".join(json.dumps(rows[key]) + "\n" for key in sorted(rows)))
        print(json.dumps(new_row), flush=True)


def print_table(frame, digits=3):
    """Print `frame` in Markdown."""

    def format_cell(value):
        if pd.isna(value):
            return ""
        return f"{value:.{digits}f}" if isinstance(value, float) else str(value)

    print("| " + " | ".join(map(str, [frame.index.name or "", *frame.columns])) + " |")
    print("|---" * (frame.shape[1] + 1) + "|")
    for row in frame.itertuples():
        print("| " + " | ".join(map(format_cell, row)) + " |")
    print()
