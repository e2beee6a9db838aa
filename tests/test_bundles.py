"""A bundle predicts on another machine, from the test file and the side tables alone."""

import json
import shutil
import zipfile

import numpy as np
import pandas as pd
import pytest
from helpers import make_rows, read_submission, write_file, write_sample_competition

from stackyard import UserError, Workspace
from stackyard.store import pickles

FEATURES = """
def add_rank(rows, ranks):
    return rows.assign(rank=rows["colour"].map(ranks.set_index("shade")["rank"]))
"""


def test_a_bundle_predicts_a_hidden_test_for_another_user(ws, tmp_path, monkeypatch, capsys):
    write_sample_competition(ws.folder)
    write_file(ws.folder / "input/shades.csv", "colour,depth\nred,1.5\ngreen,0\nblue,5\n")
    write_file(ws.folder / "ranks.csv", "shade,rank\nred,1\ngreen,7\nblue,2\n")
    write_file(ws.folder / "mine.py", FEATURES)
    write_file(
        ws.folder / "conf/features/rank.yaml", "rank: {_target_: mine.add_rank, tables: {ranks: ../ranks.csv}}\n"
    )
    x, y = make_rows(rows=50, seed=1)
    x.assign(id=x.id + 1000).join(y).to_csv(ws.folder / "input/original.csv", index=False)
    settings = {"metric": "auc", "cv__folds": 2, "model_mb": 0, "bag__count": 1}
    ws.train(model="linear", features=["rank", lambda rows: rows.assign(product=rows.a * rows.b)], **settings)
    ws.train(model="xgboost", model__params__n_estimators=10, extra__file="original.csv", **settings)
    ws.stack()
    ws.submit(name="stack_linear")
    checksum, expected = ws.bundle(to=tmp_path / "ensemble.bin"), read_submission(ws.folder)[::-2]
    with zipfile.ZipFile(tmp_path / "ensemble.bin") as archive:
        assert sorted(json.loads(archive.read("manifest.json"))["input_files"]) == ["../ranks.csv", "original.csv"]

    (tmp_path / "input").mkdir()
    shutil.copy(ws.folder / "input/shades.csv", tmp_path / "input")
    pd.read_csv(ws.folder / "input/test.csv")[::-2].to_csv(tmp_path / "input/test.csv", index=False)
    monkeypatch.setattr(pickles, "_load_secret", lambda: b"another user's")
    other = Workspace(tmp_path, bundle="ensemble.bin")
    with pytest.raises(UserError, match="is not opened"):
        other.predict("input/test.csv", checksum=checksum[::-1])
    capsys.readouterr()
    np.testing.assert_allclose(other.predict("input/test.csv", checksum=checksum).astype(float), expected, atol=1e-6)
    assert not {"Refitting", "Repairing"} & set(capsys.readouterr().out.split())

    # Where no model can be loaded, the bundle holds all that a refit needs.
    monkeypatch.setattr("stackyard.fitting.predicting._Predictor._load_model", lambda *_: None)
    np.testing.assert_allclose(other.predict("input/test.csv", checksum=checksum).astype(float), expected, atol=1e-6)
    assert "Refitting xgboost" in capsys.readouterr().out
