"""The server's side of hooks: qmgr's directives, when hooks run, what they read and what they change."""
