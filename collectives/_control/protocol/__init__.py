"""What ranks and their coordinator say to each other, and how it is encoded and authenticated."""
