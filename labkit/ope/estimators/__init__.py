"""The estimators of a policy's value on a log. base.py says what one takes and returns."""

from labkit.ope.estimators.base import Estimator
from labkit.ope.estimators.dice import closed_form, closed_form_by_network
from labkit.ope.estimators.fitted_q import doubly_robust, fitted_q

# `evaluate` calls these on a continuous log, and reports the median of their estimates.
ESTIMATORS: list[Estimator] = [closed_form, closed_form_by_network, fitted_q, doubly_robust]
