"""Which side rows a main row may see."""

import re
import shlex

import numpy as np
import pandas as pd
import pytest
from side_tables import join_rows, load_data, make_days, make_main, make_payments, write_tables

from stackyard.errors import UserError


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def shift_days(times, rng, low, high):
    return times + pd.to_timedelta(rng.integers(low, high, len(times)), "D")


def format_in_zone(times, hours, suffix):
    return (times + pd.Timedelta(hours=hours)).dt.strftime(f"%Y-%m-%d %H:%M:%S{suffix}")


# Each returns the changed columns of the main table and of the payments.
VARIANTS = {
    "dates only": lambda when, paid, rng: ({}, {"paid": paid.dt.normalize()}),
    "serial days": lambda when, paid, rng: ({}, {"paid": (paid - pd.Timestamp("1899-12-30")).dt.days}),
    "nanoseconds": lambda when, paid, rng: ({}, {"paid": (paid - pd.Timestamp(0)) // pd.Timedelta(1, "ns")}),
    "offsets": lambda when, paid, rng: (
        {"when": format_in_zone(when, 9, "+09:00")},
        {"paid": format_in_zone(paid, -5, "-05:00")},
    ),
    "ambiguous zone": lambda when, paid, rng: (
        {"when": format_in_zone(when, 8, " CST")},
        {"paid": format_in_zone(paid, 0, " UTC")},
    ),
    "one zone absent": lambda when, paid, rng: ({"when": format_in_zone(when, 0, "-08:00")}, {}),
    "other main dates": lambda when, paid, rng: (
        {
            "end": shift_days(when, rng, 90, 400),
            "joined": shift_days(when, rng, -60, -10),
            "born": shift_days(when, rng, -9000, -7000),
        },
        {},
    ),
    "other side dates": lambda when, paid, rng: (
        {},
        {"billed": shift_days(paid, rng, -30, -1), "due": shift_days(paid, rng, 1, 90)},
    ),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_only_rows_that_are_certainly_earlier_are_visible(ws, rng, variant):
    main, payments, expected = make_payments(rng)
    main_columns, side_columns = VARIANTS[variant](main["when"], payments["paid"], rng)
    write_tables(ws, main.assign(**main_columns), payments=payments.assign(**side_columns))
    np.testing.assert_allclose(join_rows(load_data(ws))["payments.amount:mean"], expected, rtol=1e-5)


@pytest.mark.parametrize("seed", range(2))
def test_nothing_after_the_cutoff_changes_a_column(ws, seed):
    """This holds for later rows, for later dates of any name, and for the later rows of nested tables."""
    frames = []
    for version in range(2):
        rng, later_rng = np.random.default_rng(seed), np.random.default_rng(10 + version)
        main, payments, _ = make_payments(rng, later_in_test=seed == 0)
        main["contract_end"] = shift_days(main["when"], rng, 100, 400)
        cutoffs = main.set_index("customer")["when"][payments.customer].to_numpy()
        payments["payment_id"] = [f"p{index}x" for index in range(len(payments))]
        payments["overdue_date"] = shift_days(payments.paid, rng, 1, 40).where(rng.random(len(payments)) < 0.6)
        refunds = payments[["payment_id"]].assign(
            refunded=shift_days(payments.paid, rng, 1, 20), value=rng.random(len(payments))
        )
        calls = refunds.loc[refunds.index.repeat(2)].set_axis(["payment_id", "called", "length"], axis=1)
        calls["length"] = rng.random(len(calls))
        payments.loc[payments.paid > cutoffs, "amount"] = later_rng.integers(1, 5)
        payments.loc[payments.overdue_date > cutoffs, "overdue_date"] += pd.Timedelta(days=version)
        refunds.loc[refunds.refunded > cutoffs, "value"] = later_rng.random()
        calls.loc[calls.called > cutoffs.repeat(2), "length"] = later_rng.random()
        write_tables(ws, main, payments=payments, refunds=refunds, calls=calls)
        frames.append(join_rows(load_data(ws)))
    assert {"payments.overdue_date:since", "payments.refunds.value:mean", "calls.length:mean"} <= set(frames[0])
    pd.testing.assert_frame_equal(*frames)


def test_a_later_date_is_visible_only_if_stated_to_be_known_in_advance(ws, rng):
    main, payments, _ = make_payments(rng)
    write_tables(ws, main, payments=payments.assign(due=shift_days(payments.paid, rng, 1, 90)))
    assert join_rows(load_data(ws))["payments.due:since"].min() > 0
    assert join_rows(load_data(ws, "related.payments.known_in_advance=[due]"))["payments.due:since"].min() < 0


def test_a_sign_up_date_is_no_cutoff_and_the_printed_override_makes_it_one(ws, rng):
    main, payments, _ = make_payments(rng, later_in_test=True)
    write_tables(ws, main.assign(when=main["when"] - pd.Timedelta(days=55)), payments=payments)
    data = load_data(ws)
    assert (join_rows(data)["payments.amount:mean"] > 0).all()
    (override,) = shlex.split(next(note for note in data.notes if "not taken as a cutoff" in note).split(": ")[-1])
    assert join_rows(load_data(ws, override))["payments.rows"].sum() < 0.1 * len(payments)


def test_a_look_up_row_from_after_the_cutoff_is_hidden(ws, rng):
    main, _, _ = make_payments(rng)
    ages = np.where((rng.random(400) < 0.3) & (main.index < 300), 0, rng.integers(1, 30, 400))
    audits = main[["customer"]].assign(
        day=main["when"].dt.normalize() - pd.to_timedelta(ages, "D"), score=rng.random(400)
    )
    write_tables(ws, main, audits=audits)
    np.testing.assert_allclose(join_rows(load_data(ws))["audits.score"], audits.score.where(ages > 0))


def test_numbered_periods_are_cutoffs_too(ws, rng):
    main = make_main(rng, customer=[f"C{index}x" for index in range(400)], week=rng.integers(20, 50, 400))
    visits = pd.DataFrame({"customer": rng.choice(main.customer, 3000), "week": rng.integers(0, 60, 3000)})
    write_tables(ws, main, visits=visits)
    merged = visits.merge(main, on="customer")
    expected = (merged.week_x < merged.week_y).groupby(merged.customer).sum().reindex(main.customer, fill_value=0)
    assert join_rows(load_data(ws))["visits.rows"].tolist() == expected.tolist()


@pytest.mark.parametrize(
    "spell",
    [
        lambda times: times.dt.strftime("day %j of %Y, %H h"),
        lambda times: (times - pd.Timestamp("2020-01-01")) // pd.Timedelta(seconds=1),
    ],
)
def test_an_unreadable_time_stops_the_run(ws, rng, spell):
    main, payments, _ = make_payments(rng)
    write_tables(ws, main, payments=payments.assign(paid_at=spell(payments.paid)).drop(columns="paid"))
    with pytest.raises(UserError, match="'paid_at' seems to hold times") as error:
        load_data(ws)
    override = re.search(r"related\.\S+", str(error.value))[0]
    means = join_rows(load_data(ws, override))["payments.amount:mean"]
    np.testing.assert_allclose(means, payments.groupby("customer").amount.mean()[main.customer], rtol=1e-5)


@pytest.mark.parametrize("is_daily", [False, True])
def test_no_validation_row_of_a_forecast_sees_a_side_row_after_its_origin(ws, rng, is_daily):
    main = pd.MultiIndex.from_product([make_days(np.arange(120)), ["S0", "S1", "S2"]], names=["date", "store"])
    main = main.to_frame(index=False).rename_axis("id").reset_index()
    sales = main[["store", "date"]][:-42].rename(columns={"date": "sold"})
    if not is_daily:
        sales = pd.concat(
            [sales.assign(sold=sales.sold + pd.to_timedelta(rng.integers(1, 86400, len(sales)), "s"))] * 2
        )
    write_tables(ws, main, 42, sales=sales.assign(amount=rng.random(len(sales))))
    data = load_data(ws)
    assert not data.schema.relationships
    (override,) = shlex.split(next(note for note in data.notes if "sales is not used" in note).split(": ")[-1])
    with ws.session(override, metric="rmse") as session:
        data, folds = session.context.data, session.context.folds
    assert folds.forecast
    gap = data.schema.relationships[0].gap
    assert gap == 13
    last_seen = main.date - pd.to_timedelta(gap, "D") - pd.Timedelta(days=1)
    expected_counts = [
        ((sales.store == store) & (sales.sold.dt.normalize() <= day)).sum()
        for store, day in zip(main.store, last_seen, strict=True)
    ]
    assert join_rows(data)["sales.rows"].tolist() == expected_counts
    for fold in map(folds.get_fold, range(len(folds))):
        assert last_seen[fold.validation_indices].max() <= main.date[fold.train_indices].max()
