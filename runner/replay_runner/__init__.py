"""Record an agent's run, then replay it in a sandbox. The modules are internal; use the CLI."""
