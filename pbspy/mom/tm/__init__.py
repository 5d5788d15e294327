"""TM, the interface through which a job starts tasks on its nodes."""
