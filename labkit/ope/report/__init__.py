"""From the estimators' results to a report: one figure, its interval and its warnings."""
