"""PNG, still and animated."""
