"""What the plugin in the user's pytest shares with the one in each rank."""

RANK_PLUGIN = "collectives-rank"  # the name under which a rank of a marked test has its own plugin
