"""The formats of tomography and medical imaging: a header, and then one array."""
