"""Tuning LightGBM, against a plain Optuna loop on the same space, and for the member against for the stack."""

import shutil
import time

import lightgbm
import numpy as np
import optuna
import pandas as pd
import yaml
from common import (
    BENCHMARKS_DIRECTORY,
    WORK_DIRECTORY,
    Results,
    get_metric,
    list_competitions,
    load_scorer,
    make_parser,
    print_table,
    run_stage,
)
from sklearn.metrics import log_loss, mean_absolute_error, mean_squared_error
from sklearn.model_selection import KFold

from stackyard import Workspace

SMALL = ["bike", "blueberry", "cirrhosis", "house-prices", "spaceship", "wine"]
TRIALS = 50


def run_plain_loop(directory, score):
    """TPE, five full folds a trial, all threads. The best trial's fold models predict the test rows."""
    started, metric = time.perf_counter(), get_metric(directory)
    model_spec = yaml.safe_load((BENCHMARKS_DIRECTORY.parent / "conf/model/lightgbm.yaml").read_text())
    train, test, answer = (pd.read_csv(directory / f"{name}.csv") for name in ("train", "test", "sample_submission"))
    (target,) = set(train) - set(test)
    y, rows = train.pop(target).to_numpy(), pd.concat([train, test]).drop(columns="id")
    for name in rows.select_dtypes(exclude="number"):
        if "date" in name:  # So that the comparison is of tuning, the loop gets the date's parts too.
            rows = rows.assign(
                **{part: getattr(pd.to_datetime(rows[name]).dt, part) for part in ("hour", "day_of_week", "month")}
            )
        rows[name] = pd.factorize(rows[name], sort=True)[0]
    x, x_test = np.split(rows.to_numpy(float), [len(y)])
    classify = metric in ("auc", "logloss", "accuracy")
    classes, y = np.unique(y, return_inverse=True) if classify else (None, np.log1p(y) if metric == "rmsle" else y)
    loss = log_loss if classify else {"mae": mean_absolute_error}.get(metric, mean_squared_error)
    model_class = lightgbm.LGBMClassifier if classify else lightgbm.LGBMRegressor
    predict, best = model_class.predict_proba if classify else model_class.predict, {"loss": np.inf}

    def objective(trial):
        space = model_spec["space"] | {"rows": {"low": 0.7, "high": 1.0}, "columns": {"low": 0.7, "high": 1.0}}
        values = {
            name: (trial.suggest_int if isinstance(spec["low"], int) else trial.suggest_float)(name, **spec)
            for name, spec in space.items()
        }
        random, fractions = (
            np.random.default_rng(trial.number),
            {name: values.pop(name) for name in ("rows", "columns")},
        )
        params, models, losses = (
            model_spec["params"] | values | ({"objective": "l1"} if metric == "mae" else {}),
            [],
            [],
        )
        for fit, validation in KFold(5, shuffle=True, random_state=0).split(x):
            fit = random.permutation(fit)[: round(fractions["rows"] * len(fit))]
            columns = random.permutation(x.shape[1])[: round(fractions["columns"] * x.shape[1])]
            model = model_class(**params, verbose=-1).fit(
                x[fit][:, columns], y[fit], eval_X=x[validation][:, columns], eval_y=y[validation]
            )
            losses.append(loss(y[validation], predict(model, x[validation][:, columns])))
            models.append((model, columns))
        if np.mean(losses) < best["loss"]:
            best.update(loss=np.mean(losses), models=models)
        return np.mean(losses)

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    optuna.create_study(sampler=optuna.samplers.TPESampler(seed=0)).optimize(objective, n_trials=TRIALS)
    y_pred = np.mean([predict(model, x_test[:, columns]) for model, columns in best["models"]], axis=0)
    if metric == "logloss":
        answer[[f"{target}_{label}" for label in classes]] = y_pred
    elif classify:
        answer[target] = y_pred[:, 1] if metric == "auc" else classes[y_pred.argmax(axis=1)]
    elif metric == "qwk":  # The variance is stretched back to the target's, as competitors do before rounding.
        answer[target] = (y.mean() + (y_pred - y_pred.mean()) * y.std() / y_pred.std()).round().clip(y.min(), y.max())
    else:
        answer[target] = np.expm1(y_pred) if metric == "rmsle" else y_pred
    return {"wall_s": round(time.perf_counter() - started, 1), "loss": round(score(directory, answer), 6)}


def run_stackyard(directory, score, half_time):
    output = WORK_DIRECTORY / "tuning" / directory.name
    shutil.rmtree(output, ignore_errors=True)
    workspace, is_maximised = (
        Workspace(WORK_DIRECTORY, input=directory, output=output),
        get_metric(directory) in ("auc", "accuracy", "qwk"),
    )

    def score_member(name, wall=None):
        cv = workspace.leaderboard().set_index("name").score[name]
        loss = score(directory, workspace.submit(name=name))
        return {"loss": round(loss, 6), "cv_loss": round(1 - cv if is_maximised else cv, 6)} | (
            {"wall_s": round(wall, 1)} if wall else {}
        )

    wall, _ = run_stage("tune", directory, output, "model=lightgbm", f"tune.trials={TRIALS}", f"budget={half_time:.1f}")
    yield "tuned", score_member("lightgbm_tuned", wall)
    with workspace:
        base = workspace.train(portfolio="quick").query("not name.str.contains('tuned')").name.tolist()
        workspace.train(model="lightgbm", name="defaults")
        yield "defaults", score_member("defaults")
        workspace.tune(
            model="lightgbm",
            tune__objective="stack",
            tune__trials=TRIALS,
            budget=half_time,
            name="for_stack",
            exclude=["*tuned*", "defaults"],
        )
        for name, added in (("stack", []), ("stack_member", ["lightgbm_tuned*"]), ("stack_stack", ["for_stack*"])):
            workspace.stack(members=base + added, name=name)
            yield name, score_member(name)


def main():
    options = make_parser(__doc__)
    options.add_argument("--keep-plain", action="store_true", help="use the plain loop's stored results")
    arguments, results = options.parse_args(), Results("tuning")
    stored = {row["task"]: row for row in results.read_rows() if row["system"] == "plain" and arguments.keep_plain}
    arguments.only = SMALL if arguments.only is None else arguments.only
    score = load_scorer(arguments)
    for directory in list_competitions(arguments) if arguments.only else ():
        results.add_row(
            {"task": directory.name, "system": "plain"}
            | (plain := stored.get(directory.name) or run_plain_loop(directory, score))
        )
        for system, row in run_stackyard(directory, score, max(plain["wall_s"] / 2, 3)):
            results.add_row({"task": directory.name, "system": system} | row)
    table = pd.DataFrame(results.read_rows()).pivot(index="task", columns="system")
    loss, cv = table["loss"], table["cv_loss"]
    ratios = pd.DataFrame(
        {
            "time over plain": table["wall_s", "tuned"] / table["wall_s", "plain"],
            "loss over plain": loss.tuned / loss.plain,
            "test loss over defaults": loss.tuned / loss.defaults,
            "CV loss over defaults": cv.tuned / cv.defaults,
            "stack, tuned for the member": loss.stack_member / loss["stack"],
            "stack, tuned for the stack": loss.stack_stack / loss["stack"],
        }
    )
    ratios.loc["geometric mean"] = np.exp(np.log(ratios).mean())
    print_table(ratios)


if __name__ == "__main__":
    main()
