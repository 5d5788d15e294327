"""The rules about hooks, and for what hooks ask. `server.hooking` runs them."""
