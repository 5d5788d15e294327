"""Finding records, and showing them as a caller may see them. Nothing here changes the state."""
