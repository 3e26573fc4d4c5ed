"""The benchmarks of speed, memory and accuracy. docs/performance.md has their results."""
