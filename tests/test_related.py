"""The columns that side tables add, against plain pandas."""

import json

import numpy as np
import pandas as pd
import pytest
from helpers import get_computed_fit_count, make_rows, write_competition
from side_tables import join_rows, load_data, make_days

from stackyard.dataset.related.joining import SideTables
from stackyard.errors import UserError

HOSTILE_NAME = 'amount"); DROP TABLE side; --'


def write_shop(ws, seed=0, row_count=500):
    """Write customers with a date each, and their purchases. Return both, and the purchases before that date."""
    rng = np.random.default_rng(seed)
    main, _ = make_rows(rows=row_count, seed=seed)
    main["when"] = make_days(rng.integers(100, 300, row_count))
    side = pd.DataFrame({"customer": rng.integers(0, row_count, 6 * row_count)})
    side[HOSTILE_NAME] = rng.gamma(2, 5, len(side)).round(2)
    side["kind"] = rng.choice(["food", "it's", "toys"], len(side))
    side["at"] = make_days(rng.permutation(400 * 24)[: len(side)], "h")
    past = side[side["at"] < main.when[side.customer].to_numpy()].sort_values("at")
    spent = past[past.kind == "toys"].groupby("customer")[HOSTILE_NAME].sum().reindex(main.id, fill_value=0)
    write_competition(ws.folder, main, pd.DataFrame({"y": spent.to_numpy()}))
    side.to_csv(ws.folder / "input/purchases.csv", index=False)
    return main, side, past


@pytest.mark.parametrize("seed", range(2))
def test_aggregates_equal_pandas_on_the_earlier_rows(ws, seed):
    main, _, past = write_shop(ws, seed)
    rows, amounts = join_rows(load_data(ws)), past.groupby("customer")[HOSTILE_NAME]
    ages = (main.when[past.customer].to_numpy() - past["at"]) / pd.Timedelta(days=1)
    expected = {f"{HOSTILE_NAME}:{name}": amounts.agg(name) for name in ("mean", "min", "max", "sum", "first", "last")}
    expected |= {f"{HOSTILE_NAME}:spread": amounts.std(), "kind:distinct": past.groupby("customer").kind.nunique()}
    expected["since last"] = ages.groupby(past.customer).min()
    expected[f"{HOSTILE_NAME}:trend"] = amounts.apply(
        lambda values: np.polyfit(-ages[values.index], values, 1)[0] if len(values) > 1 else np.nan
    )
    counts = {"rows": amounts.size(), "rows in last 30": (ages <= 30).groupby(past.customer).sum()}
    counts["rows where kind is it's"] = (past.kind == "it's").groupby(past.customer).sum()
    counts[f"{HOSTILE_NAME}:sum where kind is toys"] = past[past.kind == "toys"].groupby("customer")[HOSTILE_NAME].sum()
    expected |= {name: values.reindex(main.id, fill_value=0) for name, values in counts.items()}
    for name, values in expected.items():
        np.testing.assert_allclose(rows[f"purchases.{name}"], values.reindex(main.id), 1e-4, 1e-6, err_msg=name)


def test_a_schema_may_list_the_aggregates(ws):
    main, _, past = write_shop(ws)
    schema = "relationships:\n- {table: purchases, columns: [%s]}\n"
    (ws.folder / "listed.yaml").write_text(schema % "rows in last 45")
    data = load_data(ws, schema="listed.yaml")
    is_recent = main.when[past.customer].to_numpy() - past["at"] <= pd.Timedelta(days=45)
    assert data.related.column_names == {"purchases": ["purchases.rows in last 45"]}
    expected = is_recent.groupby(past.customer).sum().reindex(main.id, fill_value=0)
    assert join_rows(data)["purchases.rows in last 45"].tolist() == expected.tolist()
    (ws.folder / "listed.yaml").write_text(schema % "'price:mean'")
    with pytest.raises(UserError, match="'price:mean' is not an aggregate"):
        load_data(ws, schema="listed.yaml")


def test_only_an_edit_to_an_earlier_row_refits(ws, capsys):
    _, side, past = write_shop(ws)
    assert ws.train(model="linear", metric="rmse", cv__folds=2).score[0] < 0.5
    later = side.assign(**{HOSTILE_NAME: side[HOSTILE_NAME].where(side.index.isin(past.index), 999.5)})
    for edited, fit_count in ((later.sample(frac=1, random_state=0), 0), (side.drop(past.index[0]), 2)):
        edited.to_csv(ws.folder / "input/purchases.csv", index=False)
        ws.train(model="linear")
        assert get_computed_fit_count(capsys) == fit_count
    assert ws.train(model="linear", related="none", name="alone").set_index("name").score["alone"] > 5


def test_new_rows_take_side_rows_from_input_or_from_a_named_file(ws):
    main, side, _ = write_shop(ws)
    ws.train(model="linear", metric="rmse", cv__folds=2)
    expected = ws.test("linear").y
    assert ws.predict(main.iloc[[420]]).y[0] == pytest.approx(expected[420], abs=1e-4)
    side.assign(customer=side.customer + 1000).to_csv(ws.folder / "more.csv", index=False)
    np.testing.assert_allclose(ws.predict(main[400:].assign(id=main.id + 1000), side="more.csv").y, expected, atol=1e-4)


def test_plans_restored_from_json_give_the_same_columns(ws):
    main, _, _ = write_shop(ws)
    data = load_data(ws, "related.purchases.time=none")
    related, record = data.related, json.loads(json.dumps(data.related.to_record()))
    restored = SideTables.from_record(related.tables, related.relationships, record, related.inputs)
    rows = restored.add_side_columns(data.test[list(main)], [], ws.folder / "scratch")
    assert len(rows.columns) > 20
    pd.testing.assert_frame_equal(rows, data.test[list(rows)])


def test_a_shuffled_target_scores_as_chance(ws):
    write_shop(ws, row_count=1200)
    train = pd.read_csv(ws.folder / "input/train.csv")
    train["y"] = np.random.default_rng(9).integers(0, 2, len(train))
    train.to_csv(ws.folder / "input/train.csv", index=False)
    assert ws.run(portfolio="tiny", metric="auc", cv__folds=2).score.between(0.44, 0.55).all()


def test_related_overrides_the_key_and_the_time_and_is_remembered(ws):
    main, side, _ = write_shop(ws)
    counts = join_rows(load_data(ws, related={"purchases": {"key": {"customer": "id"}, "time": "none"}}))[
        "purchases.rows"
    ]
    assert counts.tolist() == side.groupby("customer").size().reindex(main.id, fill_value=0).tolist()
    ws.inspect("related.purchases.time=none", "metric=rmse")
    assert join_rows(load_data(ws))["purchases.rows"].equals(counts)


def test_a_table_in_batches_and_in_two_files_gives_the_same_columns(ws, monkeypatch):
    _, side, _ = write_shop(ws)
    expected = join_rows(load_data(ws))
    (ws.folder / "input/purchases.csv").unlink()
    side[side.customer < 450].to_csv(ws.folder / "input/train_purchases.csv", index=False)
    side[side.customer >= 350].to_csv(ws.folder / "input/test_purchases.csv", index=False)
    monkeypatch.setattr("stackyard.io.delimited._BATCH_BYTES", 2**15)
    pd.testing.assert_frame_equal(join_rows(load_data(ws)), expected, rtol=1e-5)
