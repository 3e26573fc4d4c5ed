"""The user's target policy, as a table or a function, checked against the log."""
