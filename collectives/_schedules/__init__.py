"""Each algorithm, once: a pure function from the ranks' layout to one rank's rounds. See `steps` for the terms."""
