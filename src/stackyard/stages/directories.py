"""Creates competition directories: an empty one for `init`, and the demo's."""

import shutil
from pathlib import Path

from stackyard import console
from stackyard.store.atomic import write_bytes

DEMO_OVERRIDES = ("input=demo/input", "output=demo/output", "metric=auc", "portfolio=quick")
_GITIGNORE = "/input/*\n/output/\n.ipynb_checkpoints/\n__pycache__/\n"
_MAKEFILE = """\
STACKYARD := stackyard
JUPYTER := jupyter
include stages.mk
"""


def create_competition_directory(directory: Path, templates: dict[str, Path]) -> Path:
    """Copy the files of `templates` into `directory`. An existing file is left unchanged."""
    (directory / "input").mkdir(parents=True, exist_ok=True)
    existing_paths = []
    for name, source in templates.items():
        files = sorted(path for path in source.rglob("*.*") if path.suffix in (".yaml", ".ipynb"))
        for file in [source] if source.is_file() else files:
            target = directory / name / file.relative_to(source)
            if target.exists():
                existing_paths.append(target)
            else:
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, target)
    for name, text in (("Makefile", _MAKEFILE), (".gitignore", _GITIGNORE)):
        if not (directory / name).exists():
            (directory / name).write_text(text)
    console.print_message(
        f"{directory} is ready"
        + (f", and {len(existing_paths)} files that it already had were left as they are." if existing_paths else ".")
    )
    console.print_message("Put the competition's files in input/, then: stackyard run metric=NAME")
    return directory


def write_demo_input(parent: Path) -> None:
    """Write scikit-learn's copy of the Breast Cancer Wisconsin data (Wolberg, Street and Mangasarian, 1995)."""
    directory = parent / "demo" / "input"
    if all((directory / f"{name}.csv").exists() for name in ("train", "test", "sample_submission")):
        return
    from sklearn.datasets import load_breast_cancer

    cancer = load_breast_cancer(as_frame=True)
    rows = cancer.data.assign(malignant=1 - cancer.target).rename_axis("id").reset_index()
    test = rows.sample(frac=0.3, random_state=0).sort_index()
    frames = {
        "train": rows.drop(test.index),
        "test": test.drop(columns="malignant"),
        "sample_submission": test[["id"]].assign(malignant=0.5),
    }
    for name, frame in frames.items():
        write_bytes(directory / f"{name}.csv", frame.to_csv(index=False).encode())
