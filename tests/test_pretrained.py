"""Embeddings, fine-tuning and Chronos. A test is skipped if its extra or its model is not available."""

import pickle
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, write_competition, write_file
from test_words import TEXT_PORTFOLIO

from stackyard import UserError
from stackyard.features.pretrained import hash_checkpoint, locate_checkpoint, require_checkpoint
from stackyard.features.words.embeddings import Embeddings
from stackyard.features.words.encoder import TextEncoder, locate_network, split_windows
from stackyard.members.pretrained import PretrainedModels
from stackyard.metrics.objective import Objective
from stackyard.models.base import EarlyStopping, JointTargets, LearnerConfig, Rows

MODEL, FILE = "Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"
ANIMALS, TOOLS = ["dog", "cat", "horse", "sheep", "goat"], ["hammer", "wrench", "drill", "saw", "pliers"]


def locate_or_skip(locate, *arguments):
    try:
        return locate(*arguments)
    except UserError as error:
        pytest.skip(str(error))


def make_animal_rows():
    """Return 240 texts whose target is `id % 2`. The last 40 name an animal or a tool that the others lack."""
    nouns = [(ANIMALS, TOOLS)[index % 2][index // 2 % 5] for index in range(200)] + ["rabbit", "screwdriver"] * 20
    texts = [f"I saw the {noun} at {index // 2}" for index, noun in enumerate(nouns)]
    return pd.DataFrame({"id": range(240), "text": texts})


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    pytest.importorskip("onnxruntime")
    directory = tmp_path_factory.mktemp("model")
    for path in locate_or_skip(locate_network, MODEL, FILE):
        shutil.copy(path, directory / path.name)
    return str(directory)


def test_windows_cover_a_text_or_are_spread_over_it():
    assert split_windows([], 4, 2) == [[]]
    assert split_windows([*range(6)], 4, 2) == [[0, 1, 2], [3, 4, 5]]
    assert split_windows([*range(12)], 2, 3) == [[0, 1], [5, 6], [10, 11]]
    assert split_windows([*range(12)], 4, 1) == [[0, 1, 2, 3]]


def test_text_is_embedded_once_and_independently_of_other_texts(model_directory, tmp_path, monkeypatch):
    texts = ["a small dog", "a puppy", "the quarterly tax return", ""]
    encoder = TextEncoder(model_directory, FILE, 64, 64, tmp_path)
    expected = replace(encoder, cache_directory=None).embed_texts(texts)
    assert expected[0] @ expected[1] > 0.6 > 0.2 > expected[0] @ expected[2]
    np.testing.assert_array_equal(encoder.embed_texts(texts[1:2])[0], expected[1])
    for job in pickle.loads(pickle.dumps(encoder.list_jobs(texts))):
        job()
    assert encoder.list_jobs(texts) == []
    monkeypatch.delattr(TextEncoder, "embed_text")
    np.testing.assert_array_equal(encoder.embed_texts(texts[::-1]), expected[::-1])


def test_end_of_a_long_text_reaches_its_embedding(model_directory):
    texts = ["We talked for a while. " * 50 + ending * 10 for ending in ("My dog barked. ", "Taxes are due. ")]
    first, second = TextEncoder(model_directory, FILE, 256, 256).embed_texts(texts)
    np.testing.assert_array_equal(first, second)
    first, second, dog = TextEncoder(model_directory, FILE, 512, 128).embed_texts([*texts, "a dog"])
    assert first @ dog > second @ dog + 0.03


def test_token_limit_follows_the_budget_and_the_length_of_texts(model_directory, ws):
    x = make_animal_rows()
    write_competition(ws.folder, x.assign(essay=x.text + " and then some more words" * 140), x[[]].assign(y=x.id % 2))
    with ws.session(metric="auc") as session:
        data = session.context.data

    def resolve_tokens(column, budget):
        return Embeddings(model_directory, FILE, None, 128, [column]).resolve_params(data, budget)["tokens"]

    assert [resolve_tokens("essay", budget) for budget in (5, 25, 3000)] == [128, 256, 1024]
    assert resolve_tokens("text", 3000) == 128
    with pytest.raises(UserError, match="features.embeddings.window"):
        Embeddings(model_directory, FILE, None, 0)


def test_embeddings_generalise_to_unseen_words_and_are_skipped_when_unusable(ws, model_directory, capsys):
    x = make_animal_rows()
    y_true = write_competition(ws.folder, x, pd.DataFrame({"y": x.id % 2}), test_rows=40).y
    override = f"features.embeddings.model={model_directory}"
    ws.train(override, model="linear", features="embeddings", metric="auc", cv__folds=2, name="embedded")
    assert ((ws.test("embedded").y.to_numpy() > 0.5) == y_true).mean() > 0.9
    write_file(ws.folder / "conf/portfolio/text.yaml", TEXT_PORTFOLIO)
    settings = (ROOT / "conf/features/embeddings.yaml").read_text()
    for model, budget, message in (
        (model_directory, 30, ""),
        (model_directory, 0.01, "Skipping embeddings, which would take"),
        (str(ws.folder), 30, "needs an .onnx file"),
    ):
        write_file(ws.folder / "conf/features/embeddings.yaml", settings.replace(MODEL, model))
        with ws.session(budget=budget) as session:
            builder = session.builder
            entries = builder.select_entries(builder.list_specialists({"specialists": ["text"]}, "members"))
        assert ("linear_embedded" in [entry.name for entry in entries]) == (not message)
        assert message in capsys.readouterr().out


def test_checkpoint_directory_needs_safetensors_and_is_identified_by_content(tmp_path):
    for name, weights in (
        ("pickled", "pytorch_model.bin"),
        ("first", "model.safetensors"),
        ("second", "model.safetensors"),
    ):
        write_file(tmp_path / name / "config.json", "{}")
        write_file(tmp_path / name / weights, name)
    with pytest.raises(UserError, match="safetensors"):
        locate_checkpoint(str(tmp_path / "pickled"))
    revision = hash_checkpoint(str(tmp_path / "first"))
    assert require_checkpoint(str(tmp_path / "first"), revision) == tmp_path / "first"
    with pytest.raises(UserError, match="has changed"):
        require_checkpoint(str(tmp_path / "second"), revision)


@pytest.fixture
def finetuning_params():
    pytest.importorskip("torch")
    pytest.importorskip("transformers")
    checkpoint = "sentence-transformers/all-MiniLM-L6-v2"
    locate_or_skip(locate_checkpoint, checkpoint)
    return {"checkpoint": checkpoint, "max_tokens": 16, "epochs": 2, "learning_rate": 1e-4, "batch_size": 16}


def test_finetuned_encoder_generalises_and_predicts_a_single_row(ws, finetuning_params):
    x = make_animal_rows()
    y_true = write_competition(ws.folder, x, pd.DataFrame({"y": x.id % 2}), test_rows=40).y
    board = ws.train(model="finetune", metric="auc", cv__folds=2, bag__count=1, model__params__batch_size=16, name="f")
    y_pred = ws.test("f").y.to_numpy()
    assert board.score[0] > 0.95
    assert ((y_pred > 0.5) == y_true).mean() > 0.9
    assert ws.predict(x.iloc[[201]], name="f").y[0] == pytest.approx(y_pred[1], abs=1e-4)


def test_finetuning_trains_one_network_for_all_targets(finetuning_params):
    from stackyard.models.finetuning import FineTunedEncoder

    x = make_animal_rows()[["text"]].astype(object)[:100]
    is_tool = np.arange(100) % 2
    y, cache, learners = np.column_stack([5.0 + is_tool, 900.0 - 100 * is_tool]), {}, []
    for index in range(2):
        learner = FineTunedEncoder(LearnerConfig(Objective(0, "squared"), 0, 1, "cpu", []), **finetuning_params)
        learner.fit(Rows(x, y[:, index], joint=JointTargets(y, index, cache)), stopping := EarlyStopping([]))
        y_pred = pickle.loads(pickle.dumps(learner)).predict(x, stopping.iterations[2])[:, 0]
        assert np.abs(y_pred - y[:, index]).mean() < 0.6 * y[:, index].std()
        learners.append(learner)
    assert learners[0].encoder is learners[1].encoder


@pytest.mark.parametrize(("bins", "columns"), [(None, [0, 1]), (8, [0, 1, 2, 3]), (8, [2])])
def test_tabm_learns_a_linear_target(bins, columns):
    pytest.importorskip("tabm")
    from stackyard.models.tabm import TabM

    x = np.random.default_rng(0).normal(size=(400, 2))
    x = np.column_stack([x, x[:, 1] > 0, np.full(400, 3)]).astype(np.float32)[:, columns]  # an indicator, a constant
    params = {"k": 2, "width": 16, "depth": 1, "embedding": 4, "dropout": 0.0, "epochs": 10, "patience": 5}
    params |= {"learning_rate": 0.02, "weight_decay": 0.0, "batch_size": 64, "bins": bins}
    learner = TabM(LearnerConfig(Objective(0, "squared"), 0, 1, "cpu", []), **params)
    learner.fit(Rows(x, x[:, 0].astype(float)), EarlyStopping([]))
    assert np.abs(learner.predict(x, 10)[:, 0] - x[:, 0]).mean() < 0.25


@pytest.fixture
def promotions(ws):
    """Write three daily series with a weekly cycle, whose sales rise on random days of promotion."""
    pytest.importorskip("chronos")
    generator = np.random.default_rng(0)
    index = pd.MultiIndex.from_product([pd.date_range("2022-01-03", periods=140), list("abc")], names=["date", "store"])
    x = index.to_frame(index=False).assign(id=range(420), promotion=(generator.random(420) < 0.25).astype(int))
    y = 100 + 50 * (x.id % 3) + 10 * (x.date.dt.day_of_week >= 5) + 30 * x.promotion + generator.normal(size=420)
    return x, write_competition(ws.folder, x, pd.DataFrame({"y": y}), test_rows=42).y


def test_chronos_uses_known_covariates_and_predicts_a_single_row(ws, promotions):
    locate_or_skip(locate_checkpoint, "amazon/chronos-2")
    x, y_true = promotions
    ws.train(model="chronos", metric="mae", cv__folds=2, name="with")
    board = ws.train(model="chronos", model__params__covariates=0, name="without").set_index("name")
    errors = {name: (ws.test(name).y.to_numpy() - y_true).abs().mean() for name in board.index}
    assert errors["with"] < 0.5 * errors["without"]
    assert board.score["with"] < 0.5 * board.score["without"]
    assert ws.predict(x.iloc[[-1]], name="with").y[0] == pytest.approx(ws.test("with").y.iloc[-1])


def test_chronos_bolt_matches_its_library(ws, promotions):
    import torch
    from chronos import BaseChronosPipeline

    directory = locate_or_skip(locate_checkpoint, "amazon/chronos-bolt-small")
    ws.train(model="chronos_bolt", metric="mae", cv__folds=2, model__params__checkpoint=str(directory), name="bolt")
    history = pd.read_csv(ws.folder / "input/train.csv").y.to_numpy("float32").reshape(-1, 3).T
    quantiles, _ = BaseChronosPipeline.from_pretrained(directory).predict_quantiles(torch.tensor(history), 14, [0.5])
    np.testing.assert_allclose(ws.test("bolt").y, quantiles[:, :, 0].T.ravel(), rtol=1e-4)


def test_portfolio_takes_the_largest_chronos_that_fits_the_budget(ws, monkeypatch):
    monkeypatch.setattr("stackyard.members.pretrained.hash_checkpoint", lambda _: "revision")
    index = pd.MultiIndex.from_product([pd.date_range("2022-01-03", periods=100), range(200)], names=["date", "store"])
    x = index.to_frame(index=False).assign(id=range(len(index)))
    write_competition(ws.folder, x, pd.DataFrame({"y": x.store + x.id % 11}), test_rows=2000)

    def list_chronos_traits(budget, version="1.0"):
        monkeypatch.setattr("stackyard.members.pretrained.get_library_version", lambda _: version)
        with ws.session(metric="mae", cv__folds=2) as session:
            models = PretrainedModels(session.context, session.catalog, session.builder.options, budget, cores=1)
            return [name for name, value in models.compute_traits().items() if value]

    assert list_chronos_traits(5) == []
    assert list_chronos_traits(35) == ["chronos_bolt"]
    assert list_chronos_traits(70) == ["chronos"]
    assert list_chronos_traits(600) == ["chronos", "chronos_covariates"]
    assert list_chronos_traits(600, version=None) == []
