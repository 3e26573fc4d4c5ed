"""Figures, drawn with matplotlib.

`charts` describes a chart as plain data and draws it. `figures` and `sweeps` turn results into
charts, and `users_axes` draws them on a user's own axes. The layers below import this package only
when a result's `plot()` is called.
"""

from labkit._util import interrupts

# An interrupt in the middle of this import would leave matplotlib broken until a restart.
with interrupts.deferred():
    import matplotlib.backends.backend_agg
    import matplotlib.figure  # noqa: F401
