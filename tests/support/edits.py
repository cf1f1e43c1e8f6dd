"""Edits to a recorded project, and what a replay of each says."""


def causes_after(project, old, new, name="agent.py"):
    """Returns the causes of the divergences that an edit brings, and takes the edit back."""
    before = (project.root / name).read_text()
    project.edit(name, old, new)
    found = project.diverges()
    (project.root / name).write_text(before)
    return [(each["cause"], each["path"]) for each in found]


def passes_after(project, old, new):
    project.edit("agent.py", old, new)
    return project.replay("--code", "current")
