"""The processes that watch runs and outlive the MOM. Standard library only, to keep them small."""
