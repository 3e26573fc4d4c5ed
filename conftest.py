import os

# nbval's kernels inherit this: no progress bars, and a streaming panel finishes before it shows.
os.environ["LABKIT_UNATTENDED"] = "1"
