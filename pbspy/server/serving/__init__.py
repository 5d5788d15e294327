"""Taking calls from clients and daemons, and finding out who calls."""
