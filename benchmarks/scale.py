"""Time and memory on generated tables of growing size. Name the parts to run."""

import argparse
import contextlib
import shutil
import subprocess
import sys
import time
import tracemalloc
from functools import partial

import numpy as np
import pandas as pd
import psutil
from common import WORK_DIRECTORY, Results

RESULTS = Results("scale")


def make_table(rows, columns=20):
    random = np.random.default_rng(0)
    x = pd.DataFrame(random.standard_normal((rows, columns)).round(4)).add_prefix("x")
    return x.assign(y=(x.x0 + x.x1 * x.x2 + np.sin(3 * x.x3) + random.logistic(size=rows) > 0).astype(int))


def write_competition(rows, columns=20):
    """Write `rows` training rows and a tenth as many test rows, and return the directory."""
    directory = WORK_DIRECTORY / "scale" / f"{rows}x{columns}"
    if not (directory / "input/test.parquet").exists():
        (directory / "input").mkdir(parents=True, exist_ok=True)
        all_rows = make_table(rows + rows // 10, columns).rename_axis("id").reset_index()
        all_rows[:rows].to_parquet(directory / "input/train.parquet", index=False)
        all_rows[rows:].drop(columns="y").to_parquet(directory / "input/test.parquet", index=False)
    shutil.rmtree(directory / "output", ignore_errors=True)
    return directory


def measure_command(directory, *words):
    """Wall time, and the peak of memory that no file backs, summed over the command and its workers. Linux only."""
    start_time, peak = time.perf_counter(), 0
    command = psutil.Popen([sys.executable, "-m", "stackyard", *words], cwd=directory, stdout=subprocess.DEVNULL)
    while command.poll() is None:
        with contextlib.suppress(psutil.Error):
            usages = [process.memory_info() for process in (command, *command.children(recursive=True))]
            peak = max(peak, sum(usage.rss - usage.shared for usage in usages))
        time.sleep(0.05)
    if command.returncode:
        raise SystemExit(f"stackyard {' '.join(words)} failed")
    return {"wall_s": round(time.perf_counter() - start_time, 2), "peak_mb": round(peak / 2**20)}


def measure_memory(sizes):
    booster = ["model=lightgbm", "bag.count=1", "model.params.n_estimators=30", "model.params.learning_rate=0.3"]
    for rows in sizes:
        directory, size = write_competition(rows), {"table_mb": round(1.1 * rows * 20 * 8 / 2**20)}
        for name, words in {
            "lightgbm": ["train", *booster],
            "linear": ["train", "model=linear"],
            "stack": ["stack"],
        }.items():
            RESULTS.add_row(
                {"task": f"{rows} rows", "system": name} | measure_command(directory, *words, "metric=auc") | size
            )
        shutil.rmtree(directory / "output")


def measure_features():
    from stackyard.config.catalog import Catalog
    from stackyard.config.compose import get_packaged_path
    from stackyard.features.base import FoldTarget, summarise_target
    from stackyard.features.step import infer_column_kinds
    from stackyard.usercode.loading import instantiate_spec

    catalog = Catalog((get_packaged_path("conf"),))
    for rows in (100_000, 1_000_000):
        random, frame = np.random.default_rng(1), make_table(rows, 6)
        labels = FoldTarget(
            summarise_target(frame.pop("y").to_numpy()[:, None]), None, np.arange(rows) % 5, False, None
        )
        for levels in (5, 50, 500, 5000):
            frame[f"c{levels}"] = pd.Series(random.integers(0, levels, rows)).map("c{}".format).astype("category")
        frame["when"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(random.integers(0, 10**8, rows), "s")
        words = pd.DataFrame(random.zipf(1.3, (rows, 8)) % 5000).astype("str")
        frame["code"], frame["text"] = (
            words[0].str.cat(words[others], sep=mark).astype("category")
            for others, mark in (([1, 2], "/"), ([*range(1, 8)], " "))
        )
        for name in ("arithmetic", "codes", "crosses", "dates", "group_stats", "pairs", "singles", "text"):
            step = instantiate_spec(catalog.load_spec("features", name)[name])
            step.select_columns(infer_column_kinds(dict(frame.items())))
            start_time = time.perf_counter()
            step.fit_transform(frame, labels)
            seconds = time.perf_counter() - start_time
            tracemalloc.start()  # It slows Python down, so memory has a pass of its own.
            step.fit_transform(frame, labels)
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            RESULTS.add_row(
                {
                    "task": f"{rows} rows",
                    "system": f"features={name}",
                    "wall_s": round(seconds, 2),
                    "peak_mb": round(peak / 2**20),
                }
            )


def measure_members():
    from stackyard import Workspace

    for members, rows in ((50, 100_000), (100, 500_000), (500, 5_000)):
        directory, random, task = (
            write_competition(rows, 5),
            np.random.default_rng(2),
            f"{members} members, {rows} rows",
        )
        (directory / "mates").mkdir(exist_ok=True)
        for kind, file in (("oof", "train"), ("test", "test")):
            x = pd.read_parquet(directory / f"input/{file}.parquet")
            signal = (x.x0 + x.x1 * x.x2 + np.sin(3 * x.x3)).to_numpy() + 0.5 * random.standard_normal(len(x))
            for number in range(members):
                np.save(
                    directory / f"mates/m{number}_{kind}.npy",
                    1 / (1 + np.exp(-signal - random.normal(0, 0.3 + number / 100, len(x)))),
                )
        measure_command(directory, "import", "file=mates", "metric=auc")
        RESULTS.add_row({"task": task, "system": "stack"} | measure_command(directory, "stack"))
        measure_command(directory, "submit")
        start_time = time.perf_counter()
        Workspace(directory).leaderboard()
        RESULTS.add_row({"task": task, "system": "leaderboard", "wall_s": round(time.perf_counter() - start_time, 2)})
        row = measure_command(directory, "report")
        RESULTS.add_row(
            {
                "task": task,
                "system": "report",
                "file_mb": round((directory / "output/report.html").stat().st_size / 2**20, 2),
            }
            | row
        )


def measure_budgets():
    for rows, seconds in ((500, 10), (100_000, 10), (1_000_000, 10), (1_000_000, 30)):
        RESULTS.add_row(
            {"task": f"{rows} rows", "system": f"budget={seconds}"}
            | measure_command(write_competition(rows), "run", "metric=auc", f"budget={seconds}")
        )
    RESULTS.add_row({"task": "start", "system": "--help"} | measure_command(WORK_DIRECTORY, "--help"))


def write_input(name, train, test, **side_tables):
    directory = WORK_DIRECTORY / "scale" / name
    shutil.rmtree(directory, ignore_errors=True)
    (directory / "input").mkdir(parents=True)
    for stem, frame in {"train": train, "test": test.drop(columns="y"), **side_tables}.items():
        frame.to_parquet(directory / f"input/{stem}.parquet", index=False)
    return directory


def write_side_competition(rows):
    """100,000 customers, and their purchases."""
    random, start = np.random.default_rng(0), pd.Timestamp("2024-01-01")
    main = pd.DataFrame({"id": range(100_000), "age": random.integers(18, 80, 100_000), "y": random.random(100_000)})
    side = pd.DataFrame({"id": random.integers(0, len(main), rows), "amount": random.gamma(2, 9, rows).round(2)})
    side["kind"] = pd.Categorical.from_codes(
        random.integers(0, 12, rows), [f"kind{letter}" for letter in "abcdefghijkl"]
    )
    side["at"] = start + pd.to_timedelta(random.integers(0, 3 * 10**7, rows), "s")
    return write_input(f"side{rows}", main[:80_000], main[80_000:], purchases=side)


def measure_sides():
    for rows in (1_000_000, 10_000_000):
        RESULTS.add_row(
            {"task": f"{rows} side rows", "system": "inspect"}
            | measure_command(write_side_competition(rows), "inspect", "metric=rmse")
        )


def measure_forecasts():
    for series, words in ((750, []), (7_500, []), (3_000, ["run", "budget=10"])):
        random, days = np.random.default_rng(0), pd.date_range("2023-01-01", periods=148)
        rows = pd.MultiIndex.from_product([range(series), days], names=["store", "date"]).to_frame(index=False)
        level = random.normal(3, 1, (series, 1)) + random.normal(0, 0.02, (series, 148)).cumsum(axis=1)
        rows["y"] = random.poisson(np.exp(level + 0.3 * (days.day_of_week > 4)).ravel())
        train, test = rows[rows.date < days[-14]], rows[rows.date >= days[-14]]
        row = measure_command(
            write_input("forecast", train, test), *words or ["train", "model=lags", "bag.count=1"], "metric=rmsle"
        )
        RESULTS.add_row({"task": f"{len(train)} forecast rows", "system": words[-1] if words else "lags"} | row)


def measure_texts():
    for count in (100_000, 1_000_000):
        random = np.random.default_rng(0)
        words = pd.DataFrame(random.zipf(1.2, (count + count // 10, 10)) % 30_000)
        rows = pd.DataFrame({"y": (words % 7 == 0).sum(axis=1) + random.normal(size=len(words)) > 1.5})
        words = "w" + words.astype("str")
        rows["text"] = words[0].str.cat(words.iloc[:, 1:], sep=" ")
        directory = write_input("texts", rows[:count], rows[count:])
        RESULTS.add_row(
            {"task": f"{count} texts", "system": "naive_bayes"}
            | measure_command(directory, "train", "model=naive_bayes", "metric=auc")
        )


if __name__ == "__main__":
    parts = {
        part.__name__.removeprefix("measure_"): part
        for part in (
            measure_memory,
            measure_features,
            measure_members,
            measure_budgets,
            measure_sides,
            measure_forecasts,
            measure_texts,
        )
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000, 1_000_000, 10_000_000], help="for memory")
    arguments = parser.parse_args()
    parts["memory"] = partial(measure_memory, arguments.rows)
    for name in arguments.parts:
        parts[name]()
