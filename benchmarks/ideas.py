"""What `pseudo=` and `features=select` do to one LightGBM's test loss. Name the parts to run: pseudo, select."""

import shutil

import numpy as np
import pandas as pd
from common import WORK_DIRECTORY, Results, get_input_directory, get_metric, list_competitions, load_scorer, make_parser

from stackyard import Workspace

MEMBER = {
    "model": "lightgbm",
    "bag__count": 1,
    "model__params__learning_rate": 0.15,
    "model__params__n_estimators": 200,
}


def measure_losses(directory, input_directory, compute_loss, variants):
    shutil.rmtree(WORK_DIRECTORY / "ideas", ignore_errors=True)
    losses = {}
    with Workspace(WORK_DIRECTORY, input=input_directory, output="ideas", metric=get_metric(directory)) as workspace:
        for name, settings in variants.items():
            workspace.train(name=name, **MEMBER, **settings)
            losses[name] = round(compute_loss(directory, workspace.submit(name=name)), 6)
    return losses


def add_noise_columns(directory):
    noisy_directory, random = WORK_DIRECTORY / "noisy", np.random.default_rng(0)
    shutil.rmtree(noisy_directory, ignore_errors=True)
    noisy_directory.mkdir()
    for path in get_input_directory(directory).iterdir():
        rows = pd.read_csv(path, dtype=str, keep_default_na=False)
        noise = pd.DataFrame(random.normal(size=(len(rows), 200)).round(3)).add_prefix("noise")
        (rows if "sample" in path.name else rows.join(noise)).to_csv(
            noisy_directory / path.name.removesuffix(".gz"), index=False
        )
    return noisy_directory


def main():
    parser = make_parser(__doc__)
    parser.add_argument("part", choices=["pseudo", "select"])
    arguments = parser.parse_args()
    compute_loss, results = load_scorer(arguments), Results("ideas")
    WORK_DIRECTORY.mkdir(exist_ok=True)
    for directory in list_competitions(arguments):
        if arguments.part == "pseudo":
            row = measure_losses(
                directory, get_input_directory(directory), compute_loss, {"plain": {}, "pseudo": {"pseudo": "plain"}}
            )
        else:
            row = measure_losses(directory, get_input_directory(directory), compute_loss, {"plain": {}})
            row |= measure_losses(
                directory, add_noise_columns(directory), compute_loss, {"noisy": {}, "selected": {"features": "select"}}
            )
        results.add_row({"task": directory.name, "system": arguments.part, **row})


if __name__ == "__main__":
    main()
