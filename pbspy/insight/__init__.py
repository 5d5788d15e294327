"""Commands that show what is going on. Each is an ordinary client, with `main(argv) -> int`."""
