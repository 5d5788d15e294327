"""The rules of what a manager sets up: the server, queues, nodes, resources, hosts and tokens."""
