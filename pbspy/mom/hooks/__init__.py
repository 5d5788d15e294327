"""When a MOM calls the site's hooks, and what it does with their answers."""
