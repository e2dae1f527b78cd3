"""What all kernels with a window share: threads march through tiles that fit the cache."""
