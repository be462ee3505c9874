"""What the whole layer uses, and what knows nothing of tensors: dtypes, errors, nested arguments and settings."""
