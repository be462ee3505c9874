"""What the ranks of `collectives bench` run. The comparisons with other libraries time their calls with it too."""
