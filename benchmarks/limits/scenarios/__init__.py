"""One module for each subject. Every module here is loaded."""
