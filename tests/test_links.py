"""Which keys are inferred for side tables, and which are refused."""

import shlex

import numpy as np
import pandas as pd
import pytest
from side_tables import join_rows, list_keys, load_data, make_days, make_main, make_payments, write_tables

from stackyard.errors import UserError
from stackyard.schema.conversion import format_yaml


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def make_lookup(rng, keys, name="id"):
    return pd.DataFrame({name: keys, "rating": rng.normal(size=len(keys)).round(3)})


def get_note(data, text):
    return next(note for note in data.notes if text in note)


def test_every_foreign_key_to_a_table_is_joined_and_the_row_id_is_not(ws, rng):
    teams = make_lookup(rng, np.arange(1, 401))
    main = make_main(rng, home_team_id=rng.integers(1, 401, 400), team2=rng.integers(1, 401, 400))
    write_tables(ws, main.assign(age=rng.integers(1, 401, 400)), teams=teams)
    data = load_data(ws)
    assert sorted(key["id"] for _, key in list_keys(data)) == ["home_team_id", "team2"]
    for name in ("home_team_id", "team2"):
        np.testing.assert_allclose(join_rows(data)[f"teams_{name}.rating"], teams.rating[main[name] - 1])


def test_one_to_many_tables_have_a_link_per_role_and_per_entity(ws, rng):
    users, items = (np.array([f"{prefix}{index}x" for index in range(400)]) for prefix in "ui")
    transfers = pd.DataFrame({"sender": rng.choice(users, 1500), "receiver": rng.choice(users, 1500)})
    views = pd.DataFrame({"user": rng.choice(users, 1500), "item": rng.choice(items[:60], 1500)})
    main = make_main(rng, user=users, item=rng.choice(items[:60], 400))
    write_tables(ws, main, transfers=transfers, views=views)
    rows = join_rows(load_data(ws))
    for name, table, column in [
        ("transfers", transfers, "sender"),
        ("transfers", transfers, "receiver"),
        ("views", views, "user"),
    ]:
        assert (
            rows[f"{name}_{column}.rows"].tolist() == table[column].value_counts().reindex(users, fill_value=0).tolist()
        )
    assert rows["views_item.rows"].tolist() == views.item.value_counts()[main.item].tolist()


KEY_SPELLINGS = {
    "differ by case": lambda index: (f"a{index // 2}{'xX'[index % 2]}",) * 2,
    "19 digits": lambda index: (4 * 10**18 + index,) * 2,
    "other case": lambda index: (f"ab{index}x", f"AB{index}X"),
    "leading zeros": lambda index: (f"{index:05}", index),
    "zeros that matter": lambda index: ("0" * (index % 2) + str(index // 2 + 1),) * 2,
    "sparse integers": lambda index: (index * index + 7 * index,) * 2,
}


@pytest.mark.parametrize("spelling", KEY_SPELLINGS)
def test_keys_match_exactly_or_else_normalized(ws, rng, spelling):
    side_keys, main_keys = map(np.array, zip(*map(KEY_SPELLINGS[spelling], range(200)), strict=True))
    accounts, indices = make_lookup(rng, side_keys, "holder"), rng.integers(0, 200, 400)
    write_tables(ws, make_main(rng, owner=main_keys[indices]), accounts=accounts)
    np.testing.assert_allclose(join_rows(load_data(ws))["accounts.rating"], accounts.rating[indices])


@pytest.mark.parametrize("frequency", ["h", "D", "W-TUE", "MS", "ME", "QS", "year"])
def test_a_coarser_time_table_joins_on_the_containing_period(ws, rng, frequency):
    times = make_days(rng.integers(0, 30 * 1440 * (1 if frequency == "h" else 40), 400), "min")
    if frequency == "year":
        table = make_lookup(rng, np.arange(2020, 2030), "year")
        indices = times.year - 2020
    else:
        labels = pd.date_range("2022-10-01", times.max() + pd.Timedelta(days=31), freq=frequency)
        table = make_lookup(rng, labels, "period")
        indices = (
            labels.searchsorted(times.normalize()) if frequency == "ME" else labels.searchsorted(times, "right") - 1
        )
    write_tables(ws, make_main(rng, ordered=times), rates=table)
    np.testing.assert_allclose(join_rows(load_data(ws))["rates.rating"], table.rating[indices])


def test_several_rows_per_date_join_on_the_date_and_not_on_small_integers(ws, rng):
    weather = pd.DataFrame({"station": [1, 2] * 200, "day": make_days(np.arange(400) // 2)})
    weather = weather.assign(depart=rng.integers(3, 10, 400), heat=rng.integers(40, 99, 400))
    main = make_main(rng, seen=make_days(rng.integers(0, 200, 400)), accuracy=rng.integers(3, 10, 400))
    write_tables(ws, main.assign(block=rng.integers(40, 99, 400)), weather=weather)
    data = load_data(ws)
    assert list_keys(data) == [("weather", {"day": "seen"})]
    np.testing.assert_allclose(join_rows(data)["weather.heat:mean"], weather.groupby("day").heat.mean()[main.seen])


def test_keys_of_two_columns_and_tables_at_any_depth(ws, rng):
    main = make_main(rng, store=rng.integers(1, 13, 400), day=make_days(rng.integers(12, 30, 400)))
    weather = main[["store", "day"]].drop_duplicates().assign(rain=lambda rows: rows.store + rows.day.dt.day / 100)
    orders = pd.DataFrame({"order_id": [f"o{index}x" for index in range(900)], "ID": rng.integers(1, 401, 900)})
    boxes = pd.DataFrame({"id": np.arange(1, 1501), "order_id": rng.choice(orders.order_id, 1500)})
    parts = pd.DataFrame({"box_id": rng.integers(1, 1501, 3000), "sku": rng.choice(list("abcdefghijk"), 3000)})
    items = pd.DataFrame({"sku": list("abcdefghijk"), "maker": ["acme", "bolt", "core"] * 3 + ["acme"] * 2})
    makers = pd.DataFrame({"maker": ["acme", "bolt", "core"], "rating": [0.5, 1.5, 4.5]})
    write_tables(
        ws,
        main,
        weather=weather.assign(day=weather.day.dt.strftime("%d/%m/%Y")).rename(
            columns={"store": "Store", "day": "date"}
        ),
        stores=pd.DataFrame({"id": range(1, 13), "town": [f"t{index % 4}" for index in range(1, 13)]}),
        towns=pd.DataFrame({"name": ["t0", "t1", "t2", "t3"], "people": [0.5, 1.5, 2.5, 3.5]}),
        orders=orders,
        boxes=boxes,
        parts=parts,
        items=items,
        makers=makers,
    )
    data = load_data(ws)
    rows = join_rows(data)
    np.testing.assert_allclose(rows["weather.rain"], main.store + main.day.dt.day / 100)
    np.testing.assert_allclose(rows["towns.people"], main.store % 4 + 0.5)
    merged = parts.merge(items).merge(makers).merge(boxes, left_on="box_id", right_on="id").merge(orders)
    np.testing.assert_allclose(
        rows["parts.makers.rating:mean"], merged.groupby("ID").rating.mean().reindex(main.id), 1e-5
    )
    rejoined = data.related.add_side_columns(data.test[list(main)], [], ws.folder / "scratch")
    pd.testing.assert_frame_equal(rejoined, data.test[list(rejoined)], check_categorical=False)


@pytest.mark.parametrize("names", [["year", "month", "day", "hour"], ["batch", "shelf", "row", "slot"]])
def test_a_key_may_be_a_date_in_parts_or_have_many_columns(ws, rng, names):
    grid = pd.MultiIndex.from_product([[2020, 2021], range(1, 7), range(9, 14), range(4)], names=names).to_frame(False)
    readings = grid.assign(wind=np.arange(len(grid)) + 0.5)
    sampled = readings.sample(400, replace=True, random_state=0).reset_index(drop=True)
    write_tables(ws, make_main(rng).join(sampled[names]), readings=readings)
    rows = join_rows(load_data(ws))
    np.testing.assert_allclose(rows["readings.wind"], sampled.wind)
    if "year" in names:
        assert rows["year:date"].tolist() == pd.to_datetime(sampled[names]).tolist()


def test_partitioned_tables_are_united_and_repeated_columns_unpivoted(ws, rng):
    parts = pd.DataFrame({"part": [f"p{index}x" for index in range(90)], "weight": rng.gamma(2, 2, 90).round(2)})
    lines = pd.DataFrame({"id": np.repeat(np.arange(1, 401), 4), "slot": np.tile([1, 2, 3, 4], 400)})
    lines = lines[lines.slot <= rng.integers(1, 5, 400).repeat(4)]
    lines = lines.assign(part=rng.choice(parts.part, len(lines)), count=rng.integers(1, 5, len(lines)))
    bill = lines.pivot(index="id", columns="slot")
    bill = bill.set_axis([f"{name}_{slot}" for name, slot in bill], axis=1).reset_index()
    sales = pd.DataFrame({"id": rng.integers(1, 401, 1200), "price": rng.gamma(2, 2, 1200).round(2)})
    tables = {"part_nuts": parts[:30].assign(pitch=0.5), "part_pipes": parts[30:].assign(length=rng.random(60))}
    write_tables(ws, make_main(rng), bill=bill, sales_2022=sales[:600], sales_2023=sales[600:], **tables)
    data = load_data(ws)
    rows, merged = join_rows(data), lines.merge(parts)
    assert sorted(data.schema.side_tables) == ["bill", "part", "sales"]
    np.testing.assert_allclose(
        rows["bill.count * part.weight:sum"], (merged["count"] * merged.weight).groupby(merged.id).sum(), 1e-5
    )
    np.testing.assert_allclose(rows["sales.price:sum"], sales.groupby("id").price.sum().reindex(rows.id), 1e-5)
    (ws.folder / "stated.yaml").write_text(format_yaml(data.schema))
    restated = load_data(ws, schema="stated.yaml")
    pd.testing.assert_frame_equal(join_rows(restated), rows)
    assert not [note for note in restated.notes if "is not used" in note]
    assert "bill is not used" in get_note(load_data(ws, "related.bill=none", schema="stated.yaml"), "table part is")


@pytest.mark.parametrize("ambiguity", ["two keys", "short range"])
def test_an_uncertain_key_stops_the_run_and_each_printed_choice_works(ws, rng, ambiguity):
    keys = np.arange(1, 31) if ambiguity == "short range" else np.array([f"k{index}x" for index in range(30)])
    shops = make_lookup(rng, keys, "old")
    if ambiguity == "two keys":
        shops["new"] = np.roll(keys, 1)
    main = make_main(rng, where=rng.choice(keys, 400))
    write_tables(ws, main, shops=shops)
    with pytest.raises(UserError, match="is uncertain") as error:
        load_data(ws)
    choices = [line for line in str(error.value).splitlines() if line.startswith("- ")]
    assert len(choices) == shops.shape[1] - 1
    for choice in choices:
        expected = shops.set_index("new" if "new" in choice else "old").rating[main["where"]]
        (ws.folder / "sampled.yaml").write_text(f"relationships:\n{choice}\n")
        np.testing.assert_allclose(join_rows(load_data(ws, schema="sampled.yaml"))["shops.rating"], expected)
    np.testing.assert_allclose(
        join_rows(load_data(ws, *shlex.split(choice.split("# or")[1]), schema="auto"))["shops.rating"], expected
    )
    assert not load_data(ws, str(error.value).split()[-1]).schema.relationships


def test_repeated_keys_are_found_past_the_first_batch_and_never_dropped_silently(ws, rng, monkeypatch):
    monkeypatch.setattr("stackyard.io.delimited._BATCH_BYTES", 2**13)
    monkeypatch.setattr("stackyard.inference.relationships.samples._SMALL_FILE_BYTES", 0)
    main = make_main(rng, customer=[f"C{index}x" for index in range(400)])
    snapshots = pd.DataFrame(
        {"customer": np.tile(main.customer, 4), "month": make_days(np.repeat([0, 31, 59, 90], 400))}
    )
    snapshots["balance"] = rng.normal(size=1600).round(3)
    claims = make_lookup(rng, [*main.customer, *main.customer[::100]], "customer")
    write_tables(ws, main, snapshots=snapshots, claims=claims)
    data = load_data(ws)
    rows = join_rows(data)
    np.testing.assert_allclose(rows["snapshots.balance:last"], snapshots.balance[1200:], 1e-5)
    assert "4 rows repeat a key" in get_note(data, "claims_all")
    assert rows["claims_all.rows"].sum() == 404


def test_tables_that_would_leak_or_have_no_key_are_left_out_and_named(ws, rng):
    main = make_main(rng, y=rng.normal(size=400).round(4))
    tables = {
        "solution": (main[["id", "y"]][300:], "holds the target"),
        "old_predictions": (main[["id"]].assign(prediction=main.y)[300:], "0% of train's rows"),
        "audit": (main[["id"]].assign(score=main.y + main.z, day="1/2/2023")[:300], "0% of test's"),
        "renamed": (main[["id"]].assign(value=2 * main.y), "copy of the target"),
        "stray": (pd.DataFrame({"word": ["u", "v"], "size": [0.5, 1.5]}), "no key"),
        "numbered": (make_lookup(rng, np.arange(1, 3000)), "too weak"),
    }
    write_tables(ws, main, **{name: table for name, (table, _) in tables.items()})
    data = load_data(ws)
    assert not data.schema.relationships
    for name, (_, reason) in tables.items():
        assert reason in get_note(data, f"table {name} is not used")


def test_overrides_take_patterns_and_name_what_they_do_not_match(ws, rng):
    main, payments, _ = make_payments(rng)
    write_tables(ws, main, log_web=payments, log_app=payments[::2], payments=payments)
    data = load_data(ws, "related.log_*=none", "related.pay*.time=none")
    assert list_keys(data) == [("payments", {"customer": "customer"})]
    assert data.schema.relationships[0].cutoff is None
    for override, message in [("related.other*=none", "no side table"), ("related.payments.key=[client]", "client")]:
        with pytest.raises(UserError, match=message):
            load_data(ws, override)


def make_shop(rng, names, key_format, time_format):
    """Return a main table and three side tables, with the column names `names` and the given spellings."""
    main, payments, _ = make_payments(rng, 300, later_in_test=bool(rng.integers(2)))
    regions = make_lookup(rng, [f"r{index}q" for index in range(rng.integers(8, 40))], "region_code")
    products = pd.DataFrame({"product_id": np.sort(rng.choice(9000, 80, False)), "price": rng.gamma(2, 5, 80).round(2)})
    main["region"] = rng.choice(regions.region_code, len(main))
    payments["product"] = rng.choice(products.product_id, len(payments))
    payments = payments.assign(customer=payments.customer.map(key_format), paid=time_format(payments.paid))
    tables = {"main": main, "payments": payments, "regions": regions, "products": products}
    return {name: table.rename(columns=names) for name, table in tables.items()}


def summarize_shop(data, names):
    """Return the links and some aggregates, under the original column names."""
    original = {new: old for old, new in names.items()}
    links = {
        (link.table, *(original.get(name, name) for name in (*link.key, *link.key.values(), link.cutoff)))
        for link in data.schema.relationships
    }
    rating, amount, price = (names.get(name, name) for name in ("rating", "amount", "price"))
    columns = [f"regions.{rating}", f"payments.{amount}:mean", f"payments.products.{price}:mean", "payments.since last"]
    return links, join_rows(data)[columns].to_numpy()


@pytest.mark.parametrize("seed", range(4))
def test_renaming_respelling_and_unrelated_integers_change_no_link(ws, seed):
    write_tables(ws, **make_shop(np.random.default_rng(seed), {}, str, lambda times: times))
    expected_links, expected_values = summarize_shop(load_data(ws), {})
    assert len(expected_links) == 3
    rng = np.random.default_rng(seed + 100)
    columns = [
        "customer",
        "when",
        "paid",
        "amount",
        "region",
        "region_code",
        "rating",
        "product",
        "product_id",
        "price",
    ]
    names = {name: f"c{number}" for name, number in zip(columns, rng.permutation(10), strict=True)}
    time_formats = [
        lambda times: (times - pd.Timestamp(0)) // pd.Timedelta(milliseconds=1),
        lambda times: times.dt.strftime("%d %b %Y %H:%M"),
        lambda times: (times - pd.Timestamp("1899-12-30")) / pd.Timedelta(days=1),
        lambda times: times.dt.strftime("%Y-%m-%dT%H:%M:%SZ"),
    ]
    tables = make_shop(np.random.default_rng(seed), names, str.lower, time_formats[seed % 4])
    for index, table in enumerate(tables.values()):
        for high in (5, 60, 1000):
            table[f"x{index}{high}"] = rng.integers(0, high, len(table))
    unrelated = pd.DataFrame({"n": np.arange(150), "m": rng.integers(0, 60, 150), "o": rng.integers(0, 5, 150)})
    write_tables(ws, **tables, unrelated=unrelated)
    links, values = summarize_shop(load_data(ws), names)
    assert links == expected_links
    np.testing.assert_allclose(values, expected_values, rtol=1e-4)
