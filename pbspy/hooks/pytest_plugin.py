"""The `hook` fixture, which pytest finds through an entry point."""
