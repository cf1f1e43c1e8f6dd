"""The command line. Each command parses its flags and calls the library."""
