"""Sparse text models, joint ridge solves and pairs of texts."""

import numpy as np
import pandas as pd
import pytest
from helpers import SHAPES, get_scores, make_rows, write_competition, write_file
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import Ridge
from sklearn.naive_bayes import MultinomialNB
from test_text import make_sentences

from stackyard.features.words.hashing import count_ngrams
from stackyard.features.words.pairs import SharedTerms
from stackyard.metrics.objective import Objective
from stackyard.models.base import EarlyStopping, JointTargets, LearnerConfig, Rows
from stackyard.models.linear import KernelRidge, Linear
from stackyard.models.ridge import solve_sparse_path
from stackyard.models.terms import NaiveBayes, SparseLinear

TEXT_PORTFOLIO = "bags: 1\nspecialists: [text]\nlevels: [[linear]]\nmembers: []"


@pytest.fixture
def without_extras(monkeypatch):
    monkeypatch.setattr("stackyard.features.words.embeddings.has_libraries", lambda: False)
    monkeypatch.setattr("stackyard.members.pretrained.PretrainedModels._can_use_model", lambda *_, **__: False)


@pytest.mark.parametrize("seed", range(3))
def test_ngrams_match_scikit_learn(seed, monkeypatch):
    monkeypatch.setattr("stackyard.features.words.hashing._BATCH_CHARACTERS", 100)
    texts = make_sentences(40, 7, seed)
    words = CountVectorizer(token_pattern=r"[名前]|[^\W名前]+|[^\w\s]", ngram_range=(1, 2), lowercase=False)
    letters = CountVectorizer(
        analyzer=lambda text: [f" {text} "[i : i + n] for n in (2, 4) for i in range(len(text) + 3 - n)]
    )
    for sizes, use_characters, reference in (([1, 2], False, words), ([2, 4], True, letters)):
        actual, expected = count_ngrams(texts, sizes, use_characters), reference.fit_transform(texts)
        np.testing.assert_array_equal((actual @ actual.T).toarray(), (expected @ expected.T).toarray())


def test_naive_bayes_matches_scikit_learn():
    x, y = CountVectorizer().fit_transform(make_sentences(200, 9, 0)), np.random.default_rng(0).integers(0, 3, 200)
    learner = NaiveBayes(LearnerConfig(Objective(3, "log"), 0, 1, "cpu", []), alpha=0.5, path=[1])
    unscaled_iteration = int(np.argmax(learner.SCALES == 1)) + 1
    learner.fit(Rows(x, y.astype(float)), EarlyStopping([], unscaled_iteration))
    expected = MultinomialNB(alpha=0.5).fit(x, y).predict_proba(x)
    np.testing.assert_allclose(learner.predict(x, unscaled_iteration), expected, atol=1e-5)


@pytest.mark.parametrize("shape", [(40, 200), (200, 30)])
def test_sparse_ridge_path_matches_scikit_learn(shape):
    generator = np.random.default_rng(0)
    x = generator.random(shape) * (generator.random(shape) < 0.1)
    y = np.column_stack([100 + generator.normal(size=len(x)), x[:, 0], np.ones(len(x))])
    sample_weight, penalties = generator.uniform(0.2, 3, len(x)), [30, 0.3, 2]
    models = solve_sparse_path(sparse.csr_matrix(x), y, sample_weight, penalties, tolerance=1e-9, max_iter=300)
    for penalty, (coefficients, intercepts) in zip(penalties, models, strict=True):
        expected = Ridge(penalty).fit(x, y, sample_weight)
        np.testing.assert_allclose(coefficients, expected.coef_.T, atol=1e-6)
        np.testing.assert_allclose(intercepts, expected.intercept_, atol=1e-6)


@pytest.mark.parametrize(
    ("learner_class", "params", "expected_solves"),
    [(Linear, {}, 1), (KernelRidge, {"n_components": 20, "width": 2.0}, 2), (SparseLinear, {"bayes": False}, 1)],
)
def test_joint_targets_share_one_solve_and_predict_as_separate_fits(learner_class, params, expected_solves):
    generator = np.random.default_rng(0)
    x = generator.random((80, 6))
    y, cache = x[:, :2] * [1, 50] + [0, 300] + 0.1 * generator.normal(size=(80, 2)), {}
    if learner_class is SparseLinear:
        x = sparse.csr_matrix(x)
    for index in range(2):
        scaled, predictions = (y[:, index] - 3) / 7, []
        for joint in (JointTargets(y, index, cache), None):
            config = LearnerConfig(Objective(0, "squared"), 0, 1, "cpu", [])
            learner = learner_class(config, alpha=1.0, path=[0.5], **params)
            learner.fit(Rows(x, scaled, joint=joint), EarlyStopping([], 1))
            predictions.append(learner.predict(x, 1))
        np.testing.assert_allclose(*predictions, atol=1e-2 * scaled.std())  # the tolerance of the sparse solver
        assert len(cache) == expected_solves


def test_shared_terms_match_set_intersections():
    frame = pd.DataFrame({"q": ["red Tap", "2x4 nail", None], "t": ["A tap, red or blue", "Nails 2 x 6", "x"]})
    columns = SharedTerms([["q", "t"]]).transform(frame.astype("category"))
    assert columns["q & t:words of first"].tolist() == [1, 0.5, 0]
    assert columns["q & t:stems of first"].tolist() == [1, 0.75, 0]


def make_text_rows(x, generator, separator=" ", format_word="w{}".format):
    """Return a text column in which three words encode `x.a` and `x.b`, and four are noise."""
    numbers = np.array([30 + 6 * x.a, 90 + 6 * x.b, 150 + 6 * x.a, *generator.integers(200, 900, (4, len(x)))])
    return pd.DataFrame(
        {"id": x.id, "text": [separator.join(map(format_word, row)) for row in numbers.T.astype(int) // 3]}
    )


@pytest.mark.parametrize("shape", SHAPES)
def test_sparse_models_learn_every_target_shape(ws, shape):
    x, y = make_rows(shape, rows=1150)
    answers = dict.fromkeys(["low", "mid", "top"], 0.3) if shape == "multiclass" else None
    write_competition(ws.folder, make_text_rows(x, np.random.default_rng(0)), y, answers=answers)
    write_file(
        ws.folder / "conf/portfolio/sparse.yaml",
        "members: [naive_bayes, {model: sparse_linear, name: letters, features: [letters]},\n"
        "  {model: sparse_linear, params: {bayes: true}, refit: true}]",
    )
    actual = get_scores(ws.train(portfolio="sparse", metric=SHAPES[shape], cv__folds=2))
    limit = {"auc": 0.85, "logloss": 0.8, "qwk": 0.6, "rmse": 1.7, "mae": 1.4}[SHAPES[shape]]
    assert len(actual) == 3
    assert (actual > limit if SHAPES[shape] in ("auc", "qwk") else actual < limit).all(), actual


@pytest.mark.parametrize(
    ("separator", "format_word"),
    [("", lambda number: chr(0x4E00 + number)), (";", "dried herb{}".format)],
    ids=["no spaces", "lists"],
)
def test_unspaced_scripts_and_lists_are_text(ws, separator, format_word):
    x, y = make_rows(rows=1100)
    write_competition(ws.folder, make_text_rows(x, np.random.default_rng(0), separator, format_word), y)
    assert ws.train(model="naive_bayes", metric="auc", cv__folds=2).score[0] > 0.85


def make_query_rows(generator, row_count=900):
    """Return queries and titles, and as the target the number of words that they share."""

    def sample_words(count):
        numbers = generator.choice(600, count, replace=False)
        return [f"{chr(97 + number % 26)}{chr(97 + number // 26)}or" for number in numbers]

    distinct_queries, y = [sample_words(3) for _ in range(80)], generator.integers(0, 4, row_count)
    queries = [distinct_queries[index] for index in generator.integers(0, 80, row_count)]
    titles = [
        " ".join(generator.permutation(query[:count] + sample_words(6 - count)))
        for query, count in zip(queries, y, strict=True)
    ]
    x = pd.DataFrame({"id": range(row_count), "query": map(" ".join, queries), "title": titles})
    return x, pd.DataFrame({"y": y})


def test_text_pair_is_compared_and_a_single_row_gets_its_test_prediction(ws, capsys, without_extras):
    x, y = make_query_rows(np.random.default_rng(0))
    write_competition(ws.folder, x, y)
    write_file(ws.folder / "conf/portfolio/text.yaml", TEXT_PORTFOLIO)
    board = ws.run(portfolio="text", metric="rmse", cv__folds=2).set_index("name")
    assert "EXTRAS=embeddings" in capsys.readouterr().out
    assert board.score["blend"] < 0.25
    assert board.notes["lightgbm_overlap"] == "sees test"
    assert ws.predict(x.iloc[[850]], name="stack_gbm").y[0] == pytest.approx(ws.test("stack_gbm").y[850], abs=1e-5)


def test_text_members_score_as_chance_on_a_shuffled_target(ws, without_extras):
    generator = np.random.default_rng(0)
    x = make_text_rows(make_rows(rows=2100)[0], generator)
    write_competition(ws.folder, x, pd.DataFrame({"y": generator.integers(0, 2, 2100)}))
    write_file(ws.folder / "conf/portfolio/text.yaml", TEXT_PORTFOLIO)
    assert ws.run(portfolio="text", metric="auc", cv__folds=2).score.between(0.44, 0.545).all()


def test_long_texts_are_truncated_to_a_budget_and_get_quality_members(ws, without_extras):
    x, y = make_rows(rows=200)
    write_competition(ws.folder, x.assign(text=[f"{row_id} " + "long text " * 1500 for row_id in x.id]), y)
    for budget, is_truncated in ((None, False), (5, True)):
        with ws.session(metric="auc", budget=budget) as session:
            builder, model = session.builder, session.catalog.load_spec("model", "naive_bayes")
            recipe = builder.build_recipe(model, builder.load_feature_sets(["letters"]))
            entries = builder.select_entries(builder.list_specialists({"specialists": ["text"]}, "members"))
        assert ("longest" in recipe.features[0]) == is_truncated
        assert "kernel_quality" in [entry.name for entry in entries]
