"""One config model per cloud."""
