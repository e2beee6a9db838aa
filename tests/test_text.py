"""The `text` and `quality` feature sets, against scikit-learn and against plain Python."""

import re
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from helpers import get_scores, make_rows, write_competition
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import Ridge

from stackyard.dataset.columns import infer_string_kind
from stackyard.features.base import FoldTarget
from stackyard.features.sharing import enable_result_sharing
from stackyard.features.terms import TermVectorizer
from stackyard.features.text import Text
from stackyard.features.words.quality import Quality
from stackyard.features.words.texts import find_free_text_columns

WORDS = ["Red", "red,", "über-cool", "it's", "42", "名前", "a", "\tend.\n", "(so)", "x_y", "!!", "  "]


def make_sentences(count, max_words, seed):
    generator = np.random.default_rng(seed)
    return pd.Series([" ".join(generator.choice(WORDS, generator.integers(max_words))) for _ in range(count)])


def make_target(y, sample_weight=None):
    return FoldTarget(y[:, None], sample_weight, np.arange(len(y)) % 5, False, None)


def make_frame(texts):
    return pd.DataFrame({"t": pd.Categorical(texts)})


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("use_characters", "max_ngram", "reference_params"),
    [
        (False, 1, {"token_pattern": r"\w+"}),
        (False, 2, {"token_pattern": r"\w+", "ngram_range": (1, 2)}),
        (True, 1, {"analyzer": "char_wb", "ngram_range": (3, 4)}),
    ],
)
def test_tfidf_matches_scikit_learn(use_characters, max_ngram, reference_params, seed):
    texts, vectorizer = make_sentences(60, 7, seed), TermVectorizer(10_000, use_characters, max_ngram)
    vectorizer.fit_transform(texts, np.arange(8))
    actual = vectorizer.transform(texts)
    expected = TfidfVectorizer(sublinear_tf=True, **reference_params).fit(texts[:8]).transform(texts)
    np.testing.assert_allclose((actual @ actual.T).toarray(), (expected @ expected.T).toarray(), atol=1e-5)


def test_prediction_column_equals_weighted_ridge_on_repeated_texts():
    generator = np.random.default_rng(0)
    texts = make_sentences(80, 40, 0)[generator.integers(0, 80, 500)].reset_index(drop=True)
    y, sample_weight = texts.str.count("42").to_numpy(float), generator.uniform(0.5, 2, 500)
    step = Text()
    step.select_columns({"t": "text"})
    step.fit_transform(make_frame(texts), make_target(y, sample_weight))
    x = TfidfVectorizer(sublinear_tf=True, token_pattern=r"\w+").fit(texts.unique()).transform(texts).toarray()
    expected = Ridge(3.0).fit(x, y, sample_weight).predict(x)
    np.testing.assert_allclose(step.transform(make_frame(texts))["t:guess0"], expected, atol=0.1)


def test_texts_are_tokenised_once_and_fitted_once_per_fold():
    frame, y = make_frame(make_sentences(300, 30, 0)), np.random.default_rng(0).normal(size=300)
    results = {}

    def get_result(key, compute):
        if key not in results:
            results[key] = compute()
        return results[key]

    for rows, expected_count in ((slice(200), 3), (slice(200), 3), (slice(100, 300), 5)):
        expected = Text(columns=["t"]).fit_transform(frame[rows], make_target(y[rows]))
        with enable_result_sharing(get_result):
            actual = Text(columns=["t"]).fit_transform(frame[rows], make_target(y[rows]))
        assert pd.DataFrame(actual).equals(pd.DataFrame(expected))
        assert len(results) == expected_count


@pytest.mark.filterwarnings("ignore:invalid value")  # SVD divides by the variance, which is zero.
def test_texts_without_words_give_finite_columns():
    frame = make_frame(["! ? " * (20 + count) for count in range(60)])
    columns = Text(columns=["t"]).fit_transform(frame, make_target(np.arange(60.0)))
    assert np.isfinite(pd.DataFrame(columns)).all().all()


@pytest.mark.parametrize(
    ("pattern", "row_count", "expected"),
    [
        ("one of {} words", 200, "text"),
        ("B/{}/P", 200, "code"),
        ("Mac{1}", 200, "name"),
        ("Mac{1}", 100_000, "category"),
        ("shop{}", 200, "category"),
    ],
)
def test_string_kinds(pattern, row_count, expected):
    levels = [pattern.format(number, "abcdefghij"[number // 10] + "klmnopqrst"[number % 10]) for number in range(100)]
    assert infer_string_kind(pd.Series(levels), row_count) == expected


@pytest.mark.parametrize(
    ("rows_per_level", "test_offset", "expected"),
    [(40, 0, []), (2, 0, ["t"]), (40, 100, ["t"])],
    ids=["addresses", "rarely repeated", "new in test"],
)
def test_repeated_text_is_a_category_unless_test_has_new_values(rows_per_level, test_offset, expected):
    train = make_frame([f"{number} North Oak Avenue" for number in range(100)] * rows_per_level)
    data = SimpleNamespace(
        train=train,
        test=make_frame([f"{test_offset + number} North Oak Avenue" for number in range(100)]),
        columns={"t": SimpleNamespace(levels=train.t.cat.categories, is_aggregate=False)},
        get_feature_names=lambda kind: ["t"],
    )
    assert find_free_text_columns(data) == expected


def test_unseen_name_is_predicted_from_its_spelling(ws):
    x, _ = make_rows(rows=900)
    generator = np.random.default_rng(0)
    trades = generator.choice(["smith", "baker", "mason"], len(x))
    x["firm"] = ["".join(generator.choice(list("cdfgjlpqvwxz"), 5)) + trade for trade in trades]
    write_competition(ws.folder, x, pd.DataFrame({"y": (trades == "baker").astype(int)}))
    ws.train(model="linear", metric="auc", cv__folds=2, name="without")
    actual = get_scores(ws.train(model="linear", features="text", name="with"))
    assert actual["without"] < 0.6
    assert actual["with"] > 0.99
    np.testing.assert_allclose(ws.predict("input/test.csv", name="with").y, ws.test("with").y, atol=1e-6)


def compute_quality(train_texts, texts):
    step = Quality()
    step.select_columns({"t": "text"})
    step.fit(make_frame(train_texts), make_target(np.zeros(len(train_texts))))
    return pd.DataFrame(step.transform(make_frame(texts))).rename(columns=lambda name: name.removeprefix("t:"))


@pytest.mark.parametrize("size", [1, 2, 3])
def test_quality_counts_ngrams_of_the_other_training_texts(size):
    def list_ngrams(text):
        tokens = [None] * (size - 1) + re.findall(r"[名前]|[^\W名前]+|[^\w\s]", text.lower())
        return list(zip(*(tokens[offset:] for offset in range(size)), strict=False))

    texts = [text for text in dict.fromkeys(make_sentences(40, 12, size)) if text.strip()]
    train_texts, expected = texts[:20], []
    for text in texts:
        counts = Counter(ngram for other in train_texts if other != text for ngram in list_ngrams(other))
        expected.append(np.mean([np.log1p(counts[ngram]) for ngram in list_ngrams(text)]))
    np.testing.assert_allclose(compute_quality(train_texts, texts)[f"{size}-gram log count"], expected, rtol=1e-5)


def test_quality_measures_sentences_and_misspellings():
    train_texts = [f"We left because it rained {number}." for number in range(30)]
    texts = ["We left becuase it rained. We left zebra.", "We left because it rained. we left.", "", None]
    features = compute_quality(train_texts, texts)
    assert np.isfinite(features).all().all()
    assert features["misspellings"].tolist() == pytest.approx([0.1**0.5, 0, 0, 0])
    assert features["lowercase sentence starts"].tolist() == pytest.approx([0, (1 / 7) ** 0.5, 0, 0])
    assert features["sentence length mean"][0] == pytest.approx(np.log([5, 3]).mean())
    for index, text in enumerate(texts):
        np.testing.assert_allclose(compute_quality(train_texts, [text]).iloc[0], features.iloc[index])
