"""The SOAP optimiser (Vyas et al., arXiv:2409.11321). This module needs torch.

It is Adam in rotated coordinates: the eigenvectors of the gradient's row and column covariances.
A step costs more than Adam's, but a small network fits more closely in the same time.
"""

import math

import torch
from torch import Tensor

BETA_1 = 0.95  # the decay of the momentum
BETA_2 = 0.99  # the decay of the second moment
COVARIANCE_DECAY = 0.985
EPSILON = 1e-10
STEPS_PER_ROTATION = 40  # the eigenvectors are costly, and change slowly
EARLY_ROTATIONS = (1, 5, 15)  # the steps at which they are also found, while they change quickly
JITTER = 1e-6  # of the largest variance; a covariance with many zero eigenvalues may not converge


def _eigenvectors(covariance: Tensor) -> Tensor:
    covariance = covariance.double()
    covariance.diagonal().add_(JITTER * covariance.diagonal().max())
    return torch.linalg.eigh(covariance).eigenvectors.float()


class Soap:
    """The optimiser's state for one matrix of parameters."""

    def __init__(self, matrix: Tensor) -> None:
        n_rows, n_columns = matrix.shape
        self._matrix = matrix
        self._row_covariance = matrix.new_zeros(n_rows, n_rows)
        self._column_covariance = matrix.new_zeros(n_columns, n_columns)
        self._left = torch.eye(n_rows, dtype=matrix.dtype)
        self._right = torch.eye(n_columns, dtype=matrix.dtype)
        self._momentum = torch.zeros_like(matrix)  # both moments are in the rotated coordinates
        self._second_moment = torch.zeros_like(matrix)
        self._n_steps = 0

    def _rotate(self, matrix: Tensor) -> Tensor:
        return self._left.T @ matrix @ self._right

    def _rotate_back(self, matrix: Tensor) -> Tensor:
        return self._left @ matrix @ self._right.T

    @torch.no_grad()
    def step(self, gradient: Tensor, rate: float) -> None:
        """Move the matrix down the gradient."""
        self._n_steps += 1
        self._row_covariance.addmm_(gradient, gradient.T, beta=COVARIANCE_DECAY)
        self._column_covariance.addmm_(gradient.T, gradient, beta=COVARIANCE_DECAY)
        if self._n_steps in EARLY_ROTATIONS or self._n_steps % STEPS_PER_ROTATION == 0:
            momentum = self._rotate_back(self._momentum)
            self._left = _eigenvectors(self._row_covariance)
            self._right = _eigenvectors(self._column_covariance)
            self._momentum = self._rotate(momentum)

        rotated = self._rotate(gradient)
        self._momentum.lerp_(rotated, 1 - BETA_1)
        self._second_moment.lerp_(rotated.square(), 1 - BETA_2)
        direction = self._rotate_back(self._momentum / (self._second_moment.sqrt() + EPSILON))
        bias_correction = math.sqrt(1 - BETA_2**self._n_steps) / (1 - BETA_1**self._n_steps)
        self._matrix.sub_(direction, alpha=rate * bias_correction)
