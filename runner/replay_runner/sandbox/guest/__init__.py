"""Code that runs inside a replayed Python agent, which may be as old as 3.9.

`engine/guest.py` joins several of these files into one program, so they import each other's names
only for the type checker. They must not use what the agent could see or hide, such as `sys.path`.
"""
