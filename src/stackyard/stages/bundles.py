"""`bundle`: an ensemble in one file, for a code competition's hidden test.

A bundle holds pickles, which can run code, so it is opened only with the checksum that was printed when it was made.
"""

import base64
import hashlib
import io
import math
import warnings
from contextlib import nullcontext, suppress
from dataclasses import asdict, replace
from pathlib import Path

from stackyard import console
from stackyard.config.reading import ReadSettings
from stackyard.digest import hash_file
from stackyard.errors import UserError, format_override
from stackyard.fitting.context import FittingContext
from stackyard.fitting.predicting import predict_rows
from stackyard.inference.files import find_input_file
from stackyard.io.input_files import InputFiles
from stackyard.members.fits import get_fit_name, load_stored_fits
from stackyard.members.leaderboard import get_decision
from stackyard.members.recipe import Recipe
from stackyard.members.registry import Member
from stackyard.metrics.decisions import Decision
from stackyard.migrations.format_1_bundles import extract_format_1_bundle
from stackyard.migrations.format_1_models import convert_models
from stackyard.schema.conversion import to_plain
from stackyard.stages.session import Session
from stackyard.stages.submit import get_submitted_member
from stackyard.store import pickles
from stackyard.store.atomic import write_bytes
from stackyard.store.bundles import Bundle, is_zip
from stackyard.store.bytecode import PYTHON_VERSION
from stackyard.store.portable import PortablePickler
from stackyard.store.store import Store
from stackyard.usercode.loading import enable_imports, load_objects


def run_bundle(session: Session) -> str:
    context, member = session.context, get_submitted_member(session)
    context.model_mb = math.inf
    predict_rows(context, member, context.data.test.iloc[:1])  # This refits and stores the models that were too large.
    content = _build_bundle(context, member).serialize()
    path = session.resolve_output_path(session.settings.to) if session.settings.to else session.store.bundle_path
    write_bytes(path, content)
    checksum = hashlib.sha256(content).hexdigest()
    console.print_message(
        f"Bundled {member.name} in {session.get_display_path(path)}. On the other machine:", "bold green"
    )
    console.print_message(
        f"stackyard predict {format_override('bundle', path.name)} checksum={checksum} "
        "file=input/test.csv to=submission.csv"
    )
    return checksum


def _build_bundle(context: FittingContext, top: Member) -> Bundle:
    manifest = {
        "python": PYTHON_VERSION,
        "member": top.key,
        "decision": get_decision(context, top),
        "read": asdict(context.read),
        "drop": context.drop,
        "schema": to_plain(context.data.schema),
        "input_files": {},
    }
    metric = replace(context.metric, import_context=nullcontext)  # Its function is never called.
    dataset = pickles.serialize_object((context.data, context.folds, metric), math.inf, PortablePickler)
    assert dataset is not None
    bundle, store = Bundle(manifest, dataset), context.store
    for member in context.members.get_lineage(top):
        assert member.recipe is not None
        bundle.add_stored_file(context.members.records, member.record_key)
        if member.is_fitted:
            for slot in load_stored_fits(context, member).completed:
                bundle.add_stored_file(store.fits, get_fit_name(member, slot))
        _add_recipe_data(bundle, context, member.recipe)
        _add_pickles(bundle, context, member, context.attach_objects(member.recipe))
    return bundle


def _add_recipe_data(bundle: Bundle, context: FittingContext, recipe: Recipe) -> None:
    bundle.add_stored_file(context.store.dataset_versions, recipe.derived_key)
    if recipe.pseudo:
        bundle.add_stored_file(context.store.pseudo_labels, recipe.pseudo["key"])
    for file in recipe.input_files:
        path = context.find_input_file(file.name)
        bundled_name = bundle.manifest["input_files"][file.name] = f"{hash_file(path)}/{path.name}"
        bundle.input[bundled_name] = path.read_bytes()


def _add_pickles(bundle: Bundle, context: FittingContext, member: Member, recipe: Recipe) -> None:
    """Add the notebook objects, pipelines and models of `member`, pickled again so that older libraries load them."""
    store = context.store
    with enable_imports(recipe.sources, context.file_tracker.directory), warnings.catch_warnings(action="ignore"):
        for key, value in load_objects(recipe.sources).items():
            buffer = io.BytesIO()
            PortablePickler(buffer).dump(value)
            bundle.add_stored_file(store.objects, key, base64.b64encode(buffer.getvalue()))
        for key in (key for prefix in member.model_keys for key in store.models.list_keys(prefix)):
            with suppress(Exception):  # `predict_rows` has stored a replacement for a model that cannot be loaded.
                model = pickles.deserialize_object(store.models.read(key) or b"")
                if content := pickles.serialize_object(model, math.inf, PortablePickler):
                    bundle.add_stored_file(store.models, key, content)


def open_bundle(session: Session) -> tuple[FittingContext, Member, Decision]:
    settings = session.settings
    content = session.resolve_path(str(settings.bundle)).read_bytes()
    checksum = hashlib.sha256(content).hexdigest()
    if checksum != settings.checksum:
        raise UserError(
            f"{settings.bundle} is not opened, since checksum= is not the one that `stackyard bundle` printed for it.\n"
            "A bundle can run code: open only one that you made."
        )
    store = session.store.get_bundle_store(checksum)
    inputs = InputFiles(session.resolve_path(settings.input), session.store.archives_directory)
    if is_zip(content):
        bundle = Bundle.deserialize(content)
        bundle.extract_store(store)
        data, folds, metric = pickles.deserialize_object(bundle.dataset)
        if data.related:
            data.related.inputs = inputs
    else:
        bundle, data, folds, metric = extract_format_1_bundle(content, store, inputs)
    context = FittingContext(
        inputs.directory,
        store,
        data,
        folds,
        metric,
        replace(session.file_tracker, store=store),
        ReadSettings(**bundle.manifest["read"]),
        bundle.manifest["drop"],
        _extract_input_files(bundle, store, inputs),
        engine=session.engine,
        engine_settings=settings.engine,
        model_mb=math.inf,
        cache_mb=settings.cache_mb,
    )
    member = context.members.get_by_key(bundle.manifest["member"])
    convert_models(context, member)
    return context, member, bundle.manifest["decision"]


def _extract_input_files(bundle: Bundle, store: Store, inputs: InputFiles) -> dict[str, Path]:
    paths = {name: bundle.extract_input(store, file) for name, file in bundle.manifest["input_files"].items()}
    for name, path in paths.items():
        with suppress(UserError, OSError):  # The input directory need not hold the file.
            if hash_file(find_input_file(inputs.directory, name)) != hash_file(path):
                console.print_warning(
                    f"{name} in {inputs.directory} differs from the file that the ensemble was trained on. "
                    "The bundle's copy is used."
                )
    return paths
