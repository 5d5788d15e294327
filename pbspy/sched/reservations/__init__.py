"""Reservations on the timeline that jobs are planned on."""
