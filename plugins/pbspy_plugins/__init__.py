"""The policies and hooks that ship with pbspy. They use only the interfaces that a site has."""
