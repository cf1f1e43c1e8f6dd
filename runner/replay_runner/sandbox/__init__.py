"""Where agents run: one interface, with a Docker and a local backend."""
