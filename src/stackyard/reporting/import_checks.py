"""Flags imported predictions that would mislead a stack: other folds, an implausible score, or mismatched files."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from stackyard import console
from stackyard.arrays import Array
from stackyard.ensemble.mixing import fit_linear_stack
from stackyard.errors import format_override
from stackyard.members.context import Context
from stackyard.members.leaderboard import rank_members
from stackyard.members.registry import MISMATCHED, OTHER_FOLDS, SUSPECT, Member
from stackyard.validation.fold_files import read_fold_file

_CONSEQUENCE = "It is stacked or submitted only when requested by name."


def check_folds(context: Context, name: str, folds_path: Path | None) -> list[str]:
    """Return the flags of the import `name`, whose OOF predictions were made on the folds in `folds_path`."""
    if folds_path is None:
        return ["folds unknown"]
    local, imported = context.folds.assignment, read_fold_file(folds_path, context.data)
    # Two partitions are equal however their folds are numbered. One OOF column cannot belong to several repeats.
    pair_count = np.unique(np.vstack([local[0], imported[0]]), axis=1).shape[1]
    if len(local) == len(imported) == 1 and pair_count == len(np.unique(local)) == len(np.unique(imported)):
        return []
    console.print_warning(
        f"{name} was made on other folds, which can leak the target into the stack. {_CONSEQUENCE} "
        f"To share folds, use cv=file {format_override('cv.file', str(folds_path))}"
    )
    return [OTHER_FOLDS]


def check_plausibility(context: Context, name: str, oof: Array, first_fold: int) -> list[str]:
    """Return the flag SUSPECT if the loss of `oof` is so low that its rows were probably trained on."""
    rows = np.concatenate(context.folds.get_validation_parts(first_fold))

    def compute_loss(predictions: Array) -> float:
        return fit_linear_stack(context, rows, [predictions]).loss

    if trained := _list_trained_members(context):
        limit = 0.5 * min(compute_loss(context.members.get_predictions(member).mean_oof[rows]) for member in trained)
    else:
        prior = context.data.task.encode_targets(context.data.y[rows]).mean(axis=0, dtype=float)
        limit = 0.02 * compute_loss(np.tile(prior, (len(rows), 1)))
    if compute_loss(oof[rows]) >= limit:
        return []
    console.print_warning(f"The score of {name} is {SUSPECT}: its OOF rows may have been trained on. {_CONSEQUENCE}")
    return [SUSPECT]


def check_imports(context: Context) -> None:
    """Flag each import whose test and OOF files disagree. The best trained member, if any, is the reference."""
    imports = [member for member in context.members.get_current().values() if member.recipe is None and member.scored]
    if not imports:
        return
    references = rank_members(context, _list_trained_members(context))[:1]
    for member in imports:
        if not all(context.members.load_predictions(required.key) for required in (member, *references)):
            continue
        key = f"{member.key}-{len(references)}-consistent"
        is_consistent = context.store.checks.get_or_compute(
            key, partial(_has_consistent_files, context, member, references)
        )
        flags = [flag for flag in member.info.flags if flag != MISMATCHED]
        if is_consistent and MISMATCHED in member.info.flags:
            context.members.register_member(member, replace(member.info, flags=flags))
        elif not is_consistent and MISMATCHED not in member.info.flags:
            context.members.register_member(member, replace(member.info, flags=[*flags, MISMATCHED]))
            console.print_warning(
                f"The test predictions of {member.name} are unlike its OOF predictions. They may be on another "
                f"scale, for the other class, or in another order. {_CONSEQUENCE}"
            )


def _list_trained_members(context: Context) -> list[Member]:
    return [member for member in context.members.get_current().values() if member.recipe and member.level == 1]


def _has_consistent_files(context: Context, member: Member, references: list[Member]) -> bool:
    rows = np.concatenate(context.folds.get_validation_parts(member.first_fold))
    predictions = context.members.get_predictions(member)
    oof, test = predictions.mean_oof[rows], predictions.test
    oof_spread = _compute_robust_rms(oof - oof.mean(axis=0))
    if not context.folds.is_time_ordered:
        distance_tolerance, max_shift, max_shrinkage = 1, 1 + 3 / len(test) ** 0.5, 4
    else:  # Models extrapolate a trend differently, and a test period may have little variation.
        distance_tolerance, max_shift, max_shrinkage = 3, 5, 20
    if references:  # The distance to the reference should be about the same on test rows as on OOF rows.
        reference = context.members.get_predictions(references[0])
        oof_distance = _compute_robust_rms(oof - reference.mean_oof[rows])
        test_distance = _compute_robust_rms(test - reference.test)
        return test_distance <= distance_tolerance * max(2.5 * oof_distance, 0.3 * oof_spread)
    if _compute_robust_rms(test.mean(axis=0) - oof.mean(axis=0)) > max_shift * oof_spread:
        return False
    test_spread = _compute_robust_rms(test - test.mean(axis=0))
    return len(test) < 30 or oof_spread / max_shrinkage <= test_spread <= 4 * oof_spread


def _compute_robust_rms(values: Array) -> float:
    """Return the root mean square of `values`, with the largest 0.5% clipped."""
    magnitudes = np.abs(values)
    return float(np.sqrt(np.mean(np.minimum(magnitudes, np.quantile(magnitudes, 0.995, method="lower")) ** 2)))
