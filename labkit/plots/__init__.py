"""Figures, drawn with matplotlib.

`charts` describes a chart as plain data and draws it. `figures` and `sweeps` turn results into
charts, and `users_axes` draws them on a user's own axes. The layers below import this package only
when a result's `plot()` is called.
"""
