"""How the kernels of any stage with a window are described, chosen and launched."""
