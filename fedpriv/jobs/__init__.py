"""What the server asks next, and what it makes of the answers. Nothing here knows Flower."""
