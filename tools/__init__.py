"""Scripts that build the data, the site and the notebooks' outputs. They are not in the wheel."""
