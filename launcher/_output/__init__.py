"""What the user sees of a job: the ranks' output, the logs and the timeline."""
