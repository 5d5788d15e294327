"""Between daemons: versioned msgpack messages over a stream, and what every daemon needs to start."""
