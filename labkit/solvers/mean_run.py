"""How GradientDICE's runs behave, predicted without sampling. `rates` chooses defaults from this.

At a small rate, the mean run is gradient descent on the loss. *Time* is the sum of the rates so
far. docs/methods.md has the equations, under "Rates and lengths from the task".
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import LinearOperator, cg

from labkit.tasks.feature_matrix import FeatureMatrix

ETA_LAG = 4  # η follows E[τ] − 1 after a time of this ÷ λ. Until then the penalty does nothing
STEP_GROWTH = 1 / 3  # each step of the descent is this share of the time so far


class Loss:
    """GradientDICE's loss on sparse features, as a function of w's distance from the limit."""

    def __init__(self, matrix: FeatureMatrix, gamma: float, lam: float) -> None:
        self._matrix = matrix
        self._gamma = gamma
        self._lam = lam
        mrp = matrix.mrp
        self._restart, self._mass = mrp.restart_and_mass(gamma)
        weighted = sparse.diags_array(mrp.sampling) @ matrix.X
        C = sparse.csr_array(matrix.X.T @ weighted)
        self._A = sparse.csr_array(C - gamma * (mrp.successors @ matrix.X).T @ weighted)
        self._A_transposed = sparse.csr_array(self._A.T)
        # What follows a termination adds the outer product of these two to −A.
        self._first = gamma * mrp.start @ matrix.X
        self._restarting = self._restart @ weighted
        self._v = self._mass @ weighted
        variances = C.diagonal()
        if C.count_nonzero() == np.count_nonzero(variances):  # a table, which may be large
            self._C_inverse = sparse.diags_array(1 / np.where(variances, variances, np.inf)).tocsr()
        else:
            self._C_inverse = linalg.pinvh(C.toarray())

    def _critic(self, w: np.ndarray) -> np.ndarray:
        return self._C_inverse @ (self._A @ w - self._first * (self._restarting @ w))

    def _implicit_step(self, step: float, lam: float, w: np.ndarray) -> np.ndarray:
        """Return (I + step × H) w, where H = AᵀC⁻¹A + λvvᵀ is the loss's second derivative."""
        critic = self._critic(w)
        flow_term = self._A_transposed @ critic - self._restarting * (self._first @ critic)
        return w + step * (flow_term + lam * self._v * (self._v @ w))

    def descent(self, w: np.ndarray, time: float) -> Iterator[tuple[float, np.ndarray]]:
        """Yield the time and w, from this time on. Implicit Euler steps can be of any length."""
        step = time
        while True:
            lam = self._lam if time > ETA_LAG / self._lam else 0
            system = partial(self._implicit_step, step, lam)
            w, _ = cg(LinearOperator((len(w),) * 2, system, dtype=float), w, w, rtol=1e-3)
            yield time, w
            step = STEP_GROWTH * time
            time += step

    def value_variance(self, ratio: np.ndarray, first_time: float, last_time: float) -> float:
        """Return the variance of one run's value, divided by its rate. `ratio` is the limit's.

        Noise enters through the critic and η. The descent from XᵀDr shows how much of it reaches
        the value.
        """
        mrp = self._matrix.mrp
        gamma = self._gamma
        squared_ratios = mrp.sampling * ratio**2
        noise = size = 0.0
        for time, w in self.descent(self._matrix.reward_vector, first_time):
            f = self._matrix.X @ self._critic(w)
            f_next = mrp.successors @ f + self._restart * (mrp.start @ f)
            f_next_squared = mrp.successors @ f**2 + self._restart * (mrp.start @ f**2)
            squared_differences = f**2 - 2 * gamma * f * f_next + gamma**2 * f_next_squared
            eta = self._v @ w if time > ETA_LAG / self._lam else 0
            noise += (
                time * squared_ratios @ (squared_differences + (self._lam * self._mass * eta) ** 2)
            )
            size += time * (mrp.sampling @ f**2 + self._lam * eta**2)
            if time >= last_time:
                break
        return float(noise / size * np.sum(self._matrix.reward_vector**2) / 2) if size else 0.0
