"""Linear stages, summed directly."""
