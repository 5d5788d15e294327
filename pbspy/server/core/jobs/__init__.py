"""The rules of a job outside its runs: submitting, waiting, altering, moving and ending."""
