"""The Docker backend for an engine that shares no files or sockets with this machine."""
