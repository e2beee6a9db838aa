"""No edit that can change a result is missed, and one that cannot refits nothing."""

import ast
import importlib
import os
import shutil
import sys

import pandas as pd
import pytest
from helpers import ROOT, get_computed_fit_count, make_rows, write_competition, write_file

from stackyard import UserError, keys
from stackyard.config.models import ModelSettings
from stackyard.digest import hash_values
from stackyard.members.recipe import ModelRecipe

SETTINGS = {"metric": "rmse", "cv__folds": 2}
FEATURE_SOURCE = "def f(rows):\n    return rows.assign(c=rows.a ** {})\n"
UNRELATED_FUNCTION = "\ndef unrelated(rows):\n    return {}\n"
# The files of a feature `f`, with POWER where an edit goes.
EDITS = {
    "a constant in a string": {
        "features.py": "K = POWER\ndef f(rows):\n    return rows.assign(c=rows.eval('a ** @K'))\n"
    },
    "a decorated function": {
        "features.py": "STEPS = []\ndef step(g):\n    STEPS.append(g)\n@step\ndef one(a):\n    return a ** POWER\n"
        + "def f(rows):\n    return rows.assign(c=STEPS[0](rows.a))\n"
    },
    "a name looked up": {
        "features.py": "def p_one():\n    return POWER\n" + FEATURE_SOURCE.format("globals()['p_' + 'one']()")
    },
    "a helper's helper": {
        "features.py": "from tools.first import power\n" + FEATURE_SOURCE.format("power()"),
        "tools/first.py": "from . import second\ndef power():\n    return second.K\n",
        "tools/second.py": "K = POWER\n",
    },
    "a module found at run time": {
        "features.py": "import os, sys\nsys.path.append(os.path.dirname(__file__) + '/lib')\nimport far\n"
        + FEATURE_SOURCE.format("far.K"),
        "lib/far.py": "K = POWER\n",
    },
    "a file read on import": {
        "features.py": "from pathlib import Path\nK = int(Path(__file__).with_name('k').read_text())\n"
        + FEATURE_SOURCE.format("K"),
        "k": "POWER",
    },
    "a file that a native library reads": {
        "features.py": "import os, pyarrow.csv\n"
        + FEATURE_SOURCE.format("pyarrow.csv.read_csv(os.path.dirname(__file__) + '/input/k.csv')['k'][0].as_py()"),
        "input/k.csv": "k\nPOWER\n",
    },
    "a file that a transformer reads": {
        "features.py": "class f:\n    def fit(self, rows, y):\n        self.k = int(open(__file__[:-3]).read())\n"
        "    def transform(self, rows):\n        return rows.assign(c=rows.a ** self.k)\n",
        "features": "POWER",
    },
}


def write_squares(ws):
    x, _ = make_rows()
    write_competition(ws.folder, x, pd.DataFrame({"y": x.a**2}))


@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_refits_and_undoing_it_does_not(ws, capsys, monkeypatch, edit):
    monkeypatch.setattr(sys, "path", list(sys.path))
    write_squares(ws)
    write_file(ws.folder / "conf/features/f.yaml", "f: {_target_: features.f}\n")
    for run, (power, fit_count) in enumerate([(3, 2), (3, 0), (2, 2), (3, 0)]):
        for file, text in EDITS[edit].items():
            write_file(ws.folder / file, text.replace("POWER", str(power)))
            os.utime(ws.folder / file, (run, run))  # Python's own cache goes by whole seconds.
        score = ws.train(model="linear", features="f", **SETTINGS).score[0]
        assert (get_computed_fit_count(capsys), score < 0.3) == (fit_count, power == 2)


def test_an_unrelated_edit_or_a_log_refits_nothing(ws, capsys):
    write_squares(ws)
    write_file(ws.folder / "conf/features/f.yaml", "f: {_target_: features.f}\n")
    logs = "def power():\n    with open(__file__ + '.csv', 'a') as log:\n        log.write('x')\n    return 2\n"
    for number, fit_count in ((1, 2), (2, 0)):
        write_file(
            ws.folder / "features.py",
            "from tools import power\n" + FEATURE_SOURCE.format("power()") + UNRELATED_FUNCTION.format(number),
        )
        write_file(ws.folder / "tools.py", logs + UNRELATED_FUNCTION.format(number))
        ws.train(model="linear", features="f", **SETTINGS)
        assert get_computed_fit_count(capsys) == fit_count


def test_predict_refuses_a_file_that_has_changed(ws):
    write_squares(ws)
    write_file(ws.folder / "conf/features/f.yaml", "f: {_target_: features.f}\n")
    for file, text in EDITS["a file read on import"].items():
        write_file(ws.folder / file, text.replace("POWER", "2"))
    ws.train(model="linear", features="f", **SETTINGS)
    write_file(ws.folder / "k", "3")
    with pytest.raises(UserError, match="k has changed"):
        ws.predict("input/test.csv")


CELLS = {
    "a partial": "import functools\ndef g(rows, k):\n    return rows.assign(c=k * rows.a ** POWER)\n"
    "f = functools.partial(g, k=1)",
    "a plain transformer": "class T:\n    _k = POWER\n    def fit(self, rows, y): pass\n"
    "    def transform(self, rows):\n        return rows.assign(c=rows.a ** self._k)\nf = T()",
    "a helper module": "import cell_helper\n" + FEATURE_SOURCE.format("cell_helper.power()"),
}


@pytest.mark.parametrize("cell", CELLS)
def test_an_edit_in_a_notebook_refits(ws, capsys, monkeypatch, cell):
    write_squares(ws)
    monkeypatch.syspath_prepend(ws.folder)
    for power, fit_count in ((3, 2), (3, 0), (2, 2)):
        write_file(ws.folder / "cell_helper.py", f"def power():\n    return {power}\n")
        importlib.invalidate_caches()
        exec(CELLS[cell].replace("POWER", str(power)), names := {"__name__": "__main__"})
        score = ws.train(model="linear", features=[names["f"]], name="mine", **SETTINGS).score[0]
        assert (get_computed_fit_count(capsys), score < 0.3) == (fit_count, power == 2)
    sys.modules.pop("cell_helper", None)


SOURCE_EDITS = {
    "a comment and a docstring": ("metrics/task.py", '# A comment.\n"""A docstring."""\n', False),
    "a message": ("errors.py", 'MESSAGE = "new"\n', False),
    "reading code": ("io/delimited.py", "EDITED = True\n", False),
    "inference": ("inference/targets.py", "EDITED = True\n", False),
    "a new module": ("features/new.py", "EDITED = True\n", False),
    "an unused feature": ("features/text.py", "EDITED = True\n", False),
    "another model": ("models/xgboost.py", "EDITED = True\n", False),
    "the task": ("metrics/task.py", "EDITED = True\n", True),
    "the model": ("models/linear.py", "EDITED = True\n", True),
    "an encoder": ("features/encoders.py", "EDITED = True\n", True),
    "a parser that a feature calls": ("io/missing.py", "EDITED = True\n", True),
}


def test_a_fit_key_covers_the_package_source_that_the_fit_uses(tmp_path, monkeypatch):
    def compute_key():
        keys._summarize_module.cache_clear()
        keys._hash_modules.cache_clear()
        return recipe.compute_fit_key("context")

    recipe = ModelRecipe(ModelSettings(learner={"_target_": "stackyard.models.linear.Linear"}), "log")
    expected = compute_key()
    package = shutil.copytree(ROOT / "src/stackyard", tmp_path / "stackyard", ignore=lambda *_: ["__pycache__"])
    with monkeypatch.context() as patch:
        patch.setattr(keys, "_get_package_directory", lambda: package)
        try:
            for edit, (file, addition, changes_key) in SOURCE_EDITS.items():
                source = (package / file).read_text(encoding="utf-8") if (package / file).exists() else ""
                write_file(package / file, source + addition)
                assert (compute_key() != expected) == changes_key, edit
                write_file(package / file, source)
        finally:
            compute_key()  # It leaves the hashes of the unedited source in the caches.


def test_the_hash_of_source_ignores_formatting_and_is_the_same_on_every_python():
    def hash_source(source):
        return hash_values(keys.normalize_syntax(ast.parse(source)))

    source = "def f(a, b=None):\n    if a:\n        raise ValueError('old')\n    return f'{a:.{b}f}', [0, 1]\n"
    reformatted = source.replace("(a, b=None):", '(\n  a,\n  b=None,\n):  # comment\n    """Docstring."""')
    assert hash_source(reformatted.replace("'old'", '"new"')) == hash_source(source) == "4f7b11194f6bd3f6c105"
    for old, new in (("[0, 1]", "[0, 1.0]"), ("[0, 1]", "(0, 1)"), ("None", "0"), ("ValueError", "KeyError")):
        assert hash_source(source.replace(old, new)) != hash_source(source)
