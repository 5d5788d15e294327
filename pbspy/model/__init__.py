"""What things are: frozen records, their attribute tables, and the messages between daemons."""
