"""CV loss and wall time with device=gpu beside device=cpu, on a generated table. It needs a GPU."""

import argparse
import re
import shutil

import numpy as np
import pandas as pd
from common import WORK_DIRECTORY, Results, run_command
from sklearn.datasets import make_classification


def write_table(directory, row_count):
    x, y = make_classification(row_count, 60, n_informative=20, n_clusters_per_class=8, flip_y=0.05, random_state=0)
    table = pd.DataFrame(x.astype(np.float32)).add_prefix("x").rename_axis("id").reset_index()
    table["shop"] = pd.qcut(table.pop("x0"), 12, labels=[f"shop{index}" for index in range(12)])
    train_count = row_count * 4 // 5
    directory.mkdir(parents=True, exist_ok=True)
    table.assign(y=y)[:train_count].to_parquet(directory / "train.parquet", index=False)
    table[train_count:].to_parquet(directory / "test.parquet", index=False)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commands", nargs="+", help="such as 'train model=xgboost' or 'run budget=30'")
    parser.add_argument("--rows", type=int, default=250_000)
    arguments, directory = parser.parse_args(), WORK_DIRECTORY / "devices"
    write_table(directory / "input", arguments.rows)
    for command in arguments.commands:
        for device in ("gpu", "cpu"):
            shutil.rmtree(directory / "output", ignore_errors=True)
            settings = f"input={directory / 'input'}", f"output={directory / 'output'}", f"device={device}"
            wall_seconds, printed = run_command(*command.split(), *settings, "metric=logloss")
            leaderboard = pd.read_csv(directory / "output/leaderboard.csv")
            row = {"wall_s": round(wall_seconds, 1), "cv_loss": round(leaderboard.score.min(), 5)}
            row |= {"members": int(leaderboard.level.eq(1).sum()), "failures": len(re.findall(" failed: ", printed))}
            Results("devices").add_row({"task": f"{command}, {arguments.rows} rows", "system": device, **row})


if __name__ == "__main__":
    main()
