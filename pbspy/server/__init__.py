"""The server: `core` says what may happen, `store` what survives, and the rest is the shell around them."""
