"""One module or folder for each PBS command."""
