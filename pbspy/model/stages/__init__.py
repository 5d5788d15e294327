"""The lives of a job, a run and a reservation, which docs/life.md draws. Not a public interface.

Each module names the stages, lists the legal steps between them in `NEXT`, gives the state and substate
that PBS shows, and has the only code that moves a record from one stage to another.
"""
