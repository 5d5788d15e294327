"""Between the state and the store: loading, committing, reading the history, and who leads."""
