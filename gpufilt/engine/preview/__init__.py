"""A picture of an image before and after."""
