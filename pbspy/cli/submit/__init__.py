"""From a command line and a script to a job, and the submitter's end of an interactive or blocking one."""
