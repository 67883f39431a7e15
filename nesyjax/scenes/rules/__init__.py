"""Rules over scenes: their language, their meaning, and the search for them."""
