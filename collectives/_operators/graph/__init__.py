"""Graph mode: `tracing` records a graph, passes rewrite it, and the `executor` runs it. `compiler` joins them."""
