"""REST, metrics and a page: an ordinary client of the server. docs/web.md is its manual."""
