"""The processes that load and run site code."""
