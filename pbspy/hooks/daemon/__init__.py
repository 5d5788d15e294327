"""A daemon's side of hooks. It runs no site code."""
