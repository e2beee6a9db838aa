"""Import and export of teammates' predictions, and prediction of new rows."""

import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from helpers import get_scores, make_rows, read_submission, read_train, write_competition, write_sample_competition

from stackyard import UserError


@pytest.fixture
def shared(ws):
    write_sample_competition(ws.folder, "multiclass")
    ws.train(portfolio="tiny", metric="logloss", cv__folds=2)
    return ws.export(to="shared")


def test_a_shuffled_import_scores_as_the_ordered_one(ws, shared):
    imported_scores = get_scores(ws.import_(file="shared", name="mate"))
    assert imported_scores["mate_linear"] == pytest.approx(imported_scores["linear"])
    for kind in ("oof", "test"):
        frame = pd.read_csv(shared / f"linear_{kind}.csv")
        np.save(shared / f"{kind}.npy", frame.iloc[:, 1:])
        frame.sample(frac=1, random_state=0).iloc[:, ::-1].rename(
            columns=lambda name: name.replace("y_", "p_")
        ).to_parquet(shared / f"{kind}.parquet")
    for form in ("npy", "parquet"):
        board = ws.import_(name=form, oof=f"shared/oof.{form}", test=f"shared/test.{form}")
        assert get_scores(board)[form] == pytest.approx(imported_scores["linear"])
        np.testing.assert_allclose(ws.test(form), ws.test("linear"))
    ws.stack(members=["npy", "lightgbm"], name="top")
    with pytest.raises(UserError, match="imported predictions '(npy|parquet)'"):
        ws.predict("input/test.csv", name="top")


def test_a_bad_import_is_refused(ws, shared):
    frame = pd.read_csv(shared / "linear_oof.csv")
    frames_by_message = {
        "lacks 1 ids": frame[1:],
        "repeats ids": pd.concat([frame, frame[:1]]),
        "299 rows where 300": frame.drop(columns="id")[1:],
        "between 0 and 1": frame.assign(y_low=7),
        "no prediction": frame.assign(y_low=np.nan),
        "need 'y_low'": frame.drop(columns="y_low"),
    }
    for message, bad_frame in frames_by_message.items():
        bad_frame.to_csv(shared / "bad.csv", index=False)
        with pytest.raises(UserError, match=message):
            ws.import_(name="bad", oof="shared/bad.csv", test="shared/linear_test.csv")


class FileCreator:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_no_foreign_pickle_is_opened(ws, shared, capsys):
    marker_path = ws.folder / "marker"
    np.save(shared / "object.npy", np.array([FileCreator(marker_path)]))
    with pytest.raises(UserError, match="never read"):
        ws.import_(name="bad", test="shared/object.npy")
    expected = pd.read_csv(ws.submit(name="lightgbm"))
    payload = pickle.dumps(FileCreator(marker_path))
    for path in ws.folder.glob("output/store/*/*.bin"):
        path.write_bytes(bytes(32) + len(payload).to_bytes(8) + pa.compress(payload, "zstd", asbytes=True))
    pd.testing.assert_frame_equal(ws.predict("input/test.csv"), expected)
    assert "Refitting lightgbm" in capsys.readouterr().out
    assert not marker_path.exists()


def test_other_folds_and_impossible_scores_are_flagged(ws, shared):
    folds = pd.read_csv(shared / "folds.csv")
    pair = {"oof": "shared/linear_oof.csv", "test": "shared/linear_test.csv", "folds": "theirs.csv"}
    for column, note in ((1 - folds.fold, "imported"), (folds.id % 2, "imported; other folds")):
        folds.assign(fold=column).to_csv(ws.folder / "theirs.csv", index=False)
        assert ws.import_(name="mate", **pair).set_index("name").notes["mate"] == note
    np.save(shared / "truth.npy", pd.get_dummies(read_train(ws.folder).y) * 0.97 + 0.01)
    assert "too good" in ws.import_(name="cheat", oof="shared/truth.npy", test=pair["test"]).notes[0]
    ws.stack(name="top")
    assert {"cheat", "mate"}.isdisjoint(ws.config("top")["members"])
    ws.stack(name="named", members=["lightgbm", "mate"])
    assert ws.config("named")["members"] == ["lightgbm", "mate"]


@pytest.mark.parametrize("import_first", [False, True])
@pytest.mark.parametrize(
    "corrupt",
    [np.log, lambda y: y * 100, lambda y: y.to_numpy()[::-1], None],
    ids=["log", "cents", "order", "unchanged"],
)
def test_a_test_file_unlike_its_oof_file_is_excluded(ws, corrupt, import_first):
    x, y = make_rows("regression")
    write_competition(ws.folder, x, y)
    y_pred = pd.DataFrame({"id": x.id, "y": 20.3 + 2 * x.a + x.b})
    y_pred[:300].to_csv(ws.folder / "oof.csv", index=False)
    y_pred[300:].assign(y=lambda rows: corrupt(rows.y) if corrupt else rows.y).to_csv(
        ws.folder / "test.csv", index=False
    )
    steps = [
        lambda: ws.train(model="linear", metric="rmse", cv__folds=2),
        lambda: ws.import_("metric=rmse", "cv.folds=2", "name=mate", "oof=oof.csv", "test=test.csv"),
    ]
    for step in steps[:: -1 if import_first else 1]:
        step()
    ws.stack(name="top")
    assert ws.config("top")["members"] == (["linear"] if corrupt else ["linear", "mate"])


def test_a_test_only_file_joins_a_fixed_blend(ws, shared):
    ws.import_(name="public", test="shared/lightgbm_test.csv")
    with pytest.raises(UserError, match="blend=weighted"):
        ws.blend(members=["linear", "public"])
    board = ws.blend(blend="weighted", members=["linear", "public"], blend__params__weights=[3, 1], name="both")
    assert np.isnan(get_scores(board)["both"])
    np.testing.assert_allclose(
        pd.read_csv(ws.submit(), index_col="id"), 0.75 * ws.test("linear") + 0.25 * ws.test("lightgbm")
    )


def test_predict_reproduces_the_submission(ws):
    write_sample_competition(ws.folder, "ordered")
    ws.run(portfolio="tiny", metric="qwk", cv__folds=2)
    assert ws.oof("linear").y.mean() == pytest.approx(read_train(ws.folder).y.mean(), abs=0.05)
    ws.stage("predict", "file=input/test.csv", "to=y_pred.csv")
    pd.testing.assert_frame_equal(pd.read_csv(ws.folder / "y_pred.csv"), read_submission(ws.folder))
