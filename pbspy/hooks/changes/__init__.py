"""The changes that hooks ask for, checked as they are made."""
