"""What should run. `core.Core` decides, without I/O or a clock; `main` connects it to a server."""
