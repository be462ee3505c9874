"""Compiles and runs graphs: passes rewrite a recorded graph, the `executor` runs it, and `compiler` joins the two."""
