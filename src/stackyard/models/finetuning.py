"""Fine-tunes a pretrained text encoder on a fold's training rows. It needs the extra `nets`."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
import transformers

from stackyard.arrays import Array
from stackyard.config.specs import Spec
from stackyard.errors import UserError
from stackyard.features.pretrained import require_checkpoint
from stackyard.models.base import EarlyStopping, Learner, LearnerConfig, Rows
from stackyard.models.ridge import compute_for_all_targets, standardise_columns
from stackyard.models.torch_training import compute_row_losses, configure_torch, get_device

_MAX_TEXT_COLUMNS = 4
_MARGIN_SCALES = 2.0 ** np.arange(-1.5, 0.6, 0.125)  # one per iteration
_UNSCALED_ITERATION = int(np.argmax(_MARGIN_SCALES == 1)) + 1
_HEAD_LEARNING_RATE = 1e-3
_WARMUP_SHARE = 0.1
_BATCHES_PER_BUCKET = 20  # Rows are sorted by length within a bucket, so that a batch needs little padding.


class _Network(torch.nn.Module):
    """A linear head on the mean of the encoder's token vectors."""

    def __init__(self, params: Spec, output_count: int) -> None:
        super().__init__()
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        directory = require_checkpoint(params["checkpoint"], params.get("revision"))
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(directory)
        self.encoder = transformers.AutoModel.from_pretrained(directory, use_safetensors=True, dtype=torch.float32)
        # The token embeddings are half of a small encoder. Freezing them saves time, and halves the stored model.
        self.encoder.get_input_embeddings().requires_grad_(False)
        self.head = torch.nn.Linear(self.encoder.config.hidden_size, output_count)
        self.max_tokens = min(params["max_tokens"], self.tokenizer.model_max_length)

    def tokenize_rows(self, rows: list[tuple[str, ...]]) -> list[list[int]]:
        texts = [f" {self.tokenizer.sep_token or '|'} ".join(row)[: 20 * self.max_tokens] for row in rows]
        return list(self.tokenizer(texts, truncation=True, max_length=self.max_tokens)["input_ids"])

    def forward(self, token_ids: list[list[int]]) -> torch.Tensor:
        batch = self.tokenizer.pad({"input_ids": token_ids}, return_tensors="pt").to(self.head.weight.device)
        mask = batch["attention_mask"][:, :, None]
        return self.head((self.encoder(**batch).last_hidden_state * mask).sum(dim=1) / mask.sum(dim=1))


@dataclass
class _FittedEncoder:
    """The trained weights, which all targets of a multi-target fit share."""

    params: Spec
    setup: LearnerConfig
    output_count: int
    weights: dict[str, Array]

    @cached_property
    def _network(self) -> _Network:
        network = _Network(self.params, self.output_count)
        network.load_state_dict({name: torch.tensor(values) for name, values in self.weights.items()}, strict=False)
        return network.to(get_device(self.setup)).eval()

    @cached_property
    def _margins(self) -> dict[tuple[str, ...], Array]:
        return {}

    def compute_margins(self, rows: list[tuple[str, ...]]) -> Array:
        if new_rows := [row for row in dict.fromkeys(rows) if row not in self._margins]:
            token_ids = self._network.tokenize_rows(new_rows)
            order = np.argsort(list(map(len, token_ids)), kind="stable")
            with torch.no_grad():
                for batch in np.array_split(order, math.ceil(len(order) / self.params["batch_size"])):
                    margins = self._network([token_ids[index] for index in batch]).cpu().numpy()
                    self._margins.update(zip([new_rows[index] for index in batch], margins, strict=True))
        return np.array([self._margins[row] for row in rows], float)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}


class FineTunedEncoder(Learner):
    """Trains `checkpoint` for a fixed number of `epochs`. Early stopping selects only the scale of its margins."""

    def fit(self, train: Rows, stopping: EarlyStopping) -> None:
        self.columns = _select_text_columns(train.x)
        joint = train.joint if self.objective.class_count <= 2 else None
        y, self.target_index = (joint.y, joint.index) if joint else (train.y[:, None], 0)
        self.centre, self.scale = 0.0, 1.0
        if not self.objective.class_count:
            self.centre, self.scale, y = float(train.y.mean()), float(train.y.std()), standardise_columns(y)
        elif joint and not np.isin(y, (0, 1)).all():  # This target has two of several classes.
            joint, y, self.target_index = None, train.y[:, None], 0
        encoded = np.stack([self.objective.encode_target(column) for column in y.T], axis=1)
        if joint:
            self.encoder = compute_for_all_targets(train, "encoder", lambda: self._train_encoder(train, encoded))
        else:
            self.encoder = self._train_encoder(train, encoded)
        stopping.last_iteration = stopping.limit or _UNSCALED_ITERATION
        for iteration in range(1, len(_MARGIN_SCALES) + 1) if stopping.halves else ():
            predictions = [self.predict(half.x, iteration) for half in stopping.halves]
            stopping.evaluate_predictions(iteration, self.objective, predictions, None)

    def _train_encoder(self, train: Rows, encoded_target: Array) -> _FittedEncoder:
        """`encoded_target` is rows × targets × the objective's width."""
        params, device, output_count = self.params, get_device(self.setup), encoded_target[0].size
        weights = np.ones(len(train)) if train.sample_weight is None else train.sample_weight
        with configure_torch(self.setup):
            network = _Network(params, output_count).to(device).train()
            token_ids = network.tokenize_rows(self._list_rows(train.x))
            batches = list(self._iter_batches(np.array(list(map(len, token_ids)))))
            y = torch.tensor(encoded_target, dtype=torch.float32, device=device)
            sample_weight = torch.tensor(weights / weights.mean(), dtype=torch.float32, device=device)
            groups = [
                {"params": [tensor for tensor in network.encoder.parameters() if tensor.requires_grad]},
                {"params": network.head.parameters(), "lr": _HEAD_LEARNING_RATE},
            ]
            optimizer = torch.optim.AdamW(groups, params["learning_rate"], weight_decay=0.01, fused=True)
            warmup_steps = int(_WARMUP_SHARE * len(batches))
            schedule = transformers.get_linear_schedule_with_warmup(optimizer, warmup_steps, len(batches))
            uses_bfloat16 = device == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
            for batch in batches:
                with torch.autocast(device, torch.bfloat16, enabled=uses_bfloat16):
                    margins = network([token_ids[index] for index in batch])
                losses = compute_row_losses(self.objective, margins.float().view_as(y[batch]), y[batch])
                (losses * sample_weight[batch]).mean().backward()
                torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
                optimizer.step()
                optimizer.zero_grad()
                schedule.step()
        trained = {name: tensor.detach() for name, tensor in network.named_parameters() if tensor.requires_grad}
        arrays = {name: tensor.half().cpu().numpy() for name, tensor in trained.items()}
        return _FittedEncoder(params, self.setup, output_count, arrays)

    def _iter_batches(self, lengths: Array) -> Iterator[list[int]]:
        """Yield the row indices of each batch of each epoch."""
        generator = np.random.default_rng(self.setup.seed)
        batch_count = math.ceil(len(lengths) / self.params["batch_size"])
        for _ in range(self.params["epochs"]):
            buckets = np.array_split(generator.permutation(len(lengths)), math.ceil(batch_count / _BATCHES_PER_BUCKET))
            order = np.concatenate([bucket[np.argsort(lengths[bucket], kind="stable")] for bucket in buckets])
            batches = np.array_split(order, batch_count)
            yield from (batches[index].tolist() for index in generator.permutation(batch_count))

    def _list_rows(self, x: pd.DataFrame) -> list[tuple[str, ...]]:
        return list(x[self.columns].itertuples(index=False, name=None))

    def predict(self, x: pd.DataFrame, iteration: int) -> Array:
        margins = self.encoder.compute_margins(self._list_rows(x)).reshape(len(x), -1, self.objective.width)
        scaled = margins[:, self.target_index] * _MARGIN_SCALES[iteration - 1]
        return self.objective.invert_link(self.centre + self.scale * scaled)


def _select_text_columns(x: pd.DataFrame) -> list[str]:
    """Return the longest string columns, with the longest last, so that truncation removes only its end."""
    lengths = {name: values.str.len().mean() for name, values in x.items() if values.dtype == object}
    if not lengths:
        raise UserError("model=finetune needs a column of text, and this table has none.")
    return sorted(lengths, key=lengths.__getitem__)[-_MAX_TEXT_COLUMNS:]
