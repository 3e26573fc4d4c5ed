"""What is estimated: finite MDPs, Boyan's Chain, logged episodes and Reacher."""
