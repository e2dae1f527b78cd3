"""Weighted means, and the `Local` stages that measure the noise for them."""
