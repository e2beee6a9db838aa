"""TabM (Gorishniy, Kotelnikov and Babenko, 2025), from its authors' library. It needs the extra `nets`."""

import warnings
from collections.abc import Sequence

import numpy as np
import tabm
import torch
from rtdl_num_embeddings import PeriodicEmbeddings, PiecewiseLinearEmbeddings

from stackyard.arrays import Array
from stackyard.models.base import EarlyStopping, Rows, Snapshots
from stackyard.models.torch_training import compute_row_losses, configure_torch, get_device

_PREDICTION_BATCH_ROWS = 1024


class TabM(Snapshots):
    """Each of the `k` heads is trained on its own loss, and their predictions are averaged.

    With `bins`, numbers are embedded piecewise linearly between their quantiles, and indicator columns are categories.
    Without it, every column gets a periodic embedding.
    """

    bin_edges: Sequence[Array] = ()  # of each numeric column
    indicator_columns: Sequence[int] = ()

    def fit(self, train: Rows, stopping: EarlyStopping) -> None:
        self.column_count = train.x.shape[1]
        if self.params.get("bins"):
            self._fit_bins(train.x, self.params["bins"])
        self.device = get_device(self.setup)
        with configure_torch(self.setup):
            self._train_network(train, stopping)
        self.device = "cpu"

    def _fit_bins(self, x: Array, bin_count: int) -> None:
        is_indicator = ((x == 0) | (x == 1)).all(axis=0)
        self.indicator_columns = np.flatnonzero(is_indicator).tolist()
        levels = np.linspace(0, 1, min(bin_count, max(len(x) // 50, 2)) + 1)
        edges = [np.unique(np.quantile(column, levels).astype(np.float32)) for column in x[:, ~is_indicator].T]
        self.bin_edges = [values if len(values) > 1 else values + np.float32([0, 1]) for values in edges]

    def _train_network(self, train: Rows, stopping: EarlyStopping) -> None:
        params, network = self.params, self._build_network()
        x, y = self._convert_to_tensor(train.x), self._convert_to_tensor(self.objective.encode_target(train.y))
        weights = np.ones(len(train)) if train.sample_weight is None else train.sample_weight
        sample_weight = self._convert_to_tensor(weights / weights.mean())
        batch_count = max(len(x) // int(np.clip(len(x) // 24, 32, params["batch_size"])), 1)
        optimizer = torch.optim.AdamW(
            network.parameters(), params["learning_rate"], weight_decay=params["weight_decay"]
        )
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, params["epochs"] * batch_count)
        for epoch in range(1, stopping.limit_rounds(params["epochs"]) + 1):
            for rows in torch.randperm(len(x), device=self.device).tensor_split(batch_count):
                optimizer.zero_grad()
                margins = self._compute_margins(network, x[rows])
                losses = compute_row_losses(self.objective, margins, y[rows, None].expand_as(margins))
                (losses * sample_weight[rows]).mean().backward()
                optimizer.step()
                schedule.step()
            state = {name: values.detach().cpu().numpy().copy() for name, values in network.state_dict().items()}
            if not self.record_checkpoint(epoch, state, stopping, params["patience"]):
                break

    def _build_network(self) -> torch.nn.Module:
        params = self.params
        network = tabm.TabM.make(
            n_num_features=self.column_count - len(self.indicator_columns),
            cat_cardinalities=[2] * len(self.indicator_columns),
            d_out=self.objective.width,
            num_embeddings=self._build_embeddings(),
            n_blocks=params["depth"],
            d_block=params["width"],
            dropout=params["dropout"],
            k=params["k"],
        )
        return network.to(self.device)

    def _build_embeddings(self) -> torch.nn.Module | None:
        width = self.params["embedding"]
        if not self.params.get("bins"):
            return PeriodicEmbeddings(self.column_count, width, n_frequencies=16, frequency_init_scale=0.1, lite=False)
        if not self.bin_edges:
            return None
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # about columns with a single bin
            return PiecewiseLinearEmbeddings(
                list(map(torch.tensor, self.bin_edges)), width, activation=False, version="B"
            )

    def _compute_margins(self, network: torch.nn.Module, x: torch.Tensor) -> torch.Tensor:
        if not self.indicator_columns:
            return network(x)
        numeric_columns = np.delete(np.arange(self.column_count), self.indicator_columns)
        numbers = x[:, numeric_columns] if len(numeric_columns) else None
        return network(numbers, (x[:, self.indicator_columns] > 0.5).long())

    def _convert_to_tensor(self, values: Array) -> torch.Tensor:
        return torch.tensor(np.ascontiguousarray(values), dtype=torch.float32, device=self.device)

    def predict(self, x: Array, iteration: int) -> Array:
        with torch.random.fork_rng(devices=[]), torch.no_grad():
            network = self._build_network().eval()
            network.load_state_dict({name: torch.tensor(values) for name, values in self.snapshots[iteration].items()})
            batches = self._convert_to_tensor(x).split(_PREDICTION_BATCH_ROWS)
            margins = (
                torch.cat([self._compute_margins(network, batch) for batch in batches]).cpu().numpy().astype(float)
            )
        return np.asarray(np.mean([self.objective.invert_link(head) for head in margins.transpose(1, 0, 2)], axis=0))
