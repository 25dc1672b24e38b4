"""A run cut into scenes, and the player that shows them."""
