"""Fairshare: whoever has used least for their shares goes first."""

from pbspy_plugins.fairshare.policy import Fairshare

__all__ = ["Fairshare"]
