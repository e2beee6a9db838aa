"""A member is used only while the data that it learned from is unchanged."""

import itertools
import random
import shutil

import numpy as np
import pandas as pd
import pytest
from helpers import (
    get_computed_fit_count,
    make_rows,
    read_submission,
    write_competition,
    write_file,
    write_sample_competition,
)

from stackyard import UserError

SETTINGS = {"metric": "rmse", "cv__folds": 2}
SHOP_COUNT = 40


def write_shops(directory, version=0, first_target=20.0):
    """Write a competition whose target depends on the side table shops.csv. `version` None omits that table."""
    x, y = make_rows("regression", rows=300)
    x["shop"] = [f"s{number % SHOP_COUNT}" for number in x.id]
    sizes = np.random.default_rng(0).normal(size=SHOP_COUNT).round(3)
    y["y"] += 3 * sizes[x.id % SHOP_COUNT]
    y.loc[0, "y"] = first_target
    write_competition(directory, x, y, test_rows=50)
    (directory / "input/shops.csv").unlink(missing_ok=True)
    if version is not None:
        shops = pd.DataFrame({"shop": x.shop[:SHOP_COUNT], "size": np.roll(sizes, version)})
        shops.to_csv(directory / "input/shops.csv", index=False)


@pytest.mark.parametrize(("version", "overrides"), [(1, []), (None, []), (0, ["related=none"])])
def test_a_member_whose_side_table_changed_is_never_used(ws, capsys, version, overrides):
    write_shops(ws.folder)
    ws.train(model="linear", name="mine", **SETTINGS)
    ws.stack(name="stacker")
    expected = ws.submit(name="stacker").read_bytes()

    write_shops(ws.folder, version)
    for command in (["submit"], ["submit", "name=stacker"], ["stack", "members=[mine]"], ["bundle"]):
        with pytest.raises(UserError, match=r"(mine|stacker) learned from columns that have since changed.*size"):
            ws.stage(*command, *overrides)
    with pytest.raises(UserError, match="stacker learned from"):
        ws.predict("input/test.csv")
    for stage in ("stack", "blend", "finals"):
        with pytest.raises(UserError):
            ws.stage(stage)
    capsys.readouterr()
    board = ws.run(model="knn").set_index("name")
    assert "mine is left out" in capsys.readouterr().out
    assert board.notes["mine"].startswith("changed or gone")
    assert "mine" not in ws.submissions().members.iloc[-1]

    write_shops(ws.folder)
    assert ws.submit(name="stacker", related="auto").read_bytes() == expected


def test_going_back_restores_the_version_that_was_made_on_that_data(ws, capsys):
    contents = []
    for version in (0, 1):
        write_shops(ws.folder, version)
        ws.train(model="linear", **SETTINGS)
        ws.stack()
        contents.append(ws.submit(name="stack_linear").read_bytes())
    assert contents[0] != contents[1]
    write_shops(ws.folder, 0)
    assert set(ws.leaderboard().notes) == {""}
    assert ws.submit(name="stack_linear").read_bytes() == contents[0]
    ws.train(model="linear")
    assert get_computed_fit_count(capsys) == 0


def test_a_member_stays_usable_when_another_side_table_is_added(ws, capsys):
    write_shops(ws.folder)
    ws.train(model="linear", name="earlier", model_mb=0, **SETTINGS)
    write_file(ws.folder / "input/colours.csv", "colour,depth\nred,1.5\ngreen,0\nblue,5\n")
    ws.train(model="knn", name="later")
    assert set(ws.stack().notes) == {""}
    assert ws.config("stack_linear")["members"] == ["earlier", "later"]
    ws.submit(name="stack_linear")
    np.testing.assert_allclose(ws.predict("input/test.csv"), read_submission(ws.folder), atol=1e-5)
    assert "Refitting earlier" in capsys.readouterr().out

    write_file(ws.folder / "input/colours.csv", "colour,depth\nred,2.5\ngreen,0\nblue,5\n")
    notes = ws.leaderboard().set_index("name").notes
    assert (notes["earlier"], "depth" in notes["later"], "depth" in notes["stack_linear"]) == ("", True, True)


def test_a_member_whose_extra_rows_changed_is_not_submitted(ws):
    write_sample_competition(ws.folder, "regression")
    x, y = make_rows("regression", rows=50, seed=1)
    rows = x.assign(id=x.id + 1000).join(y)
    rows.to_csv(ws.folder / "input/original.csv", index=False)
    ws.train(model="linear", extra__file="original.csv", name="mine", **SETTINGS)
    rows[1:].to_csv(ws.folder / "input/original.csv", index=False)
    with pytest.raises(UserError, match=r"mine learned from original\.csv"):
        ws.submit()


def clear_output(directory):
    (directory / "output/schema.yaml").unlink(missing_ok=True)
    for path in (directory / "output/store").glob("*"):
        if path.is_file():
            path.unlink()
        elif path.name != "scratch":  # The workers are still using it.
            shutil.rmtree(path)


def test_after_any_edits_submit_refuses_or_equals_a_new_output(ws):
    """A member that was trained without the side table or without `a` stays usable, and keeps that choice."""
    references = {}
    for version, first_target, drop in itertools.product((0, 1, None), (20.0, 25.0), ((), ("a",))):
        clear_output(ws.folder)
        write_shops(ws.folder, version, first_target)
        ws.train(model="linear", name="mine", drop=list(drop), **SETTINGS)
        references[version, first_target, drop] = ws.submit().read_bytes()
    assert len(set(references.values())) == len(references)

    clear_output(ws.folder)
    generator, outcomes, trained = random.Random(0), [], set()
    choices = {"version": (0, 1, None), "first_target": (20.0, 25.0), "drop": ((), ("a",)), "related": ("auto", "none")}
    state = {key: values[0] for key, values in choices.items()}
    for _ in range(30):
        key = generator.choice(list(choices))
        state[key] = generator.choice([value for value in choices[key] if value != state[key]])
        write_shops(ws.folder, state["version"], state["first_target"])
        settings = {"related": state["related"], "drop": list(state["drop"]), **SETTINGS}
        version = state["version"] if state["related"] == "auto" else None
        if generator.random() < 0.25:
            ws.train(model="linear", name="mine", **settings)
            trained.add((version, state["first_target"], state["drop"]))
            assert ws.submit(**settings).read_bytes() == references[version, state["first_target"], state["drop"]]
        allowed = set(itertools.product({version, None}, [state["first_target"]], {state["drop"], ("a",)}))
        try:
            content = ws.submit(**settings).read_bytes()
        except UserError:
            outcomes.append("refused")
        else:
            outcomes.append("submitted")
            assert content in [references[option] for option in allowed & trained], state
    assert min(outcomes.count("refused"), outcomes.count("submitted")) >= 5
