"""What the PyTorch learners share: the device, the random state and the loss."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from stackyard.errors import UserError
from stackyard.metrics.objective import Objective
from stackyard.models.base import LearnerConfig


def get_device(setup: LearnerConfig) -> str:
    """Return PyTorch's name for `setup.device`. A stored model uses the CPU on a machine without a GPU."""
    if setup.device == "gpu" and torch.cuda.is_available():
        return "cuda"
    return "cpu"


@contextmanager
def configure_torch(setup: LearnerConfig) -> Iterator[None]:
    """Seed PyTorch and use one thread, so that a fit is independent of the worker count and of earlier fits."""
    if setup.device == "gpu" and not torch.cuda.is_available():
        raise UserError(f"device=gpu needs a CUDA build of PyTorch that supports this GPU; found {torch.__version__}.")
    torch.set_num_threads(1)
    torch.manual_seed(setup.seed)
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)


def compute_row_losses(objective: Objective, margins: torch.Tensor, encoded_target: torch.Tensor) -> torch.Tensor:
    """Return the mean loss of each row. `margins` and `encoded_target` are rows × heads or targets × width."""
    if objective.class_count > 2:
        return -(margins.log_softmax(dim=2) * encoded_target).sum(dim=2).mean(dim=1)
    if objective.class_count:
        losses = torch.nn.functional.binary_cross_entropy_with_logits(margins, encoded_target, reduction="none")
    elif objective.quantile:
        errors = margins - encoded_target
        losses = errors.abs() + (1 - 2 * objective.quantile) * errors
    else:
        losses = torch.nn.functional.mse_loss(margins, encoded_target, reduction="none")
    return losses.mean(dim=(1, 2))
