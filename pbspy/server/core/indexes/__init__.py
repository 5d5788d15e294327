"""What the state works out from its records, so that no rule has to search them."""
