"""Many inputs in one run: what they share, and how small ones are filtered side by side."""
