"""The control plane: how ranks meet, and how their troubles are explained. Nothing here loads numpy."""
