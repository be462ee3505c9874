"""Named groups, and the primitives and functions that communicate in them."""
