"""The ratio and the critic as neural networks. Everything here needs torch."""
