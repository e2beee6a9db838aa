"""What one more member adds to a full stack: the test loss of a linear stack with it, over that of one without it.

The stack's other members come from a run with budget=30, and the added member's time is not taken from them.
"""

import shutil

import pandas as pd
from common import WORK_DIRECTORY, Results, list_competitions, load_scorer, make_parser, print_table, run_stage

ADDITIONS = {
    "neighbors": ["model=mlp_roots", "features=neighbors", "model.params.epochs=20"],
    "absolute": ["model=lightgbm", "+model.params.objective=l1"],
    "sqrt": ["model=lightgbm", "transform=sqrt"],
    "tabm": ["model=tabm", "model.params.epochs=16"],
}


def measure_additions(directory, names, compute_loss):
    output = WORK_DIRECTORY / "additions" / directory.name
    if not output.exists():
        run_stage("run", directory, output, "budget=30")
    leaderboard = pd.read_csv(output / "leaderboard.csv").query("level == 1").set_index("name")
    base = [name for name in leaderboard.index if not name.startswith("added_") and "neighbors" not in name]

    def score_stack(members):
        run_stage("stack", directory, output, f"members=[{','.join(members)}]", "name=measured")
        run_stage("submit", directory, output, "name=measured")
        cv_score = pd.read_csv(output / "leaderboard.csv").set_index("name").score["measured"]
        return compute_loss(directory, output / "submission.csv"), cv_score

    base_loss, base_cv = score_stack(base)
    for name in names:
        wall_seconds, _ = run_stage("train", directory, output, *ADDITIONS[name], "bag.count=1", f"name=added_{name}")
        loss, cv_score = score_stack([*base, f"added_{name}"])
        row = {
            "wall_s": round(wall_seconds, 1),
            "ratio": round(loss / base_loss, 4),
            "cv": cv_score,
            "base_cv": base_cv,
        }
        yield {"task": directory.name, "system": name} | row


def main():
    parser = make_parser(__doc__)
    parser.add_argument("--additions", nargs="*", default=list(ADDITIONS), choices=ADDITIONS)
    parser.add_argument("--resume", action="store_true", help="reuse the members of an earlier benchmark")
    arguments, results = parser.parse_args(), Results("additions")
    if not arguments.resume:
        shutil.rmtree(WORK_DIRECTORY / "additions", ignore_errors=True)
    for directory in list_competitions(arguments):
        for row in measure_additions(directory, arguments.additions, load_scorer(arguments)):
            results.add_row(row)
    print_table(pd.DataFrame(results.read_rows()).pivot(index="task", columns="system", values="ratio"))


if __name__ == "__main__":
    main()
