"""Jobs through seeded faults, judged by their own traces. See docs/chaos.md."""
