"""A module that a warm sweep has loaded ahead stays hidden until the agent imports it."""

from tests.end_to_end.test_sweep_warm import assert_all_forked, warm_sweep, with_library
from tests.support.sweeps import multiply, statuses

AGENT = """
import sys, xml, library

if sys.argv[1] == "own":
    import xml.dom.minidom
    print(xml.dom.minidom.parseString("<a/>").firstChild.tagName)
else:
    print(library.parse())
"""


def test_a_dropped_import_diverges_though_a_library_loads_it_in_other_traces(project):
    with_library(project, "def parse():\n    import xml.dom.minidom\n    return 'parsed'")
    project.write("agent.py", AGENT)
    project.record("python", "agent.py", "library", id="a")
    multiply(project, "a", 2)
    project.record("python", "agent.py", "own", id="z")
    project.edit("agent.py", "    import xml.dom.minidom\n", "")
    report = warm_sweep(project, status=1)
    assert [name for name, status in statuses(report).items() if status != "reproduced"] == ["z"]
    assert not report["notes"]  # the fork diverged by itself, and not only a cold sample


LOOKS = """
import sys
AT_START = set(sys.modules)
import importlib, library.first
EARLY = [set(sys.modules), set(library.__dict__), set(importlib.__dict__)]
import library.other
from library.other import late_name
from importlib.util import find_spec

print([sorted(names - {"sitecustomize"}) for names in (AT_START, *EARLY)])
print(find_spec("library.late").origin, find_spec("ctypes").origin)
for step in (lambda: None, library.use):
    step()
    print(sorted(sys.modules.keys() - {"sitecustomize"}), sorted(vars(library)))
print(sys.modules["library.alias"] is library.late)
"""


def test_a_fork_sees_the_modules_that_a_new_process_sees(project):
    with_library(
        project,
        "import json\ndef use():\n    from . import late",
        first="",
        other="import email.mime.text, json.tool\n"
        "def __getattr__(name):\n"
        "    if name != 'late_name':\n        raise AttributeError(name)\n"
        "    import decimal\n"
        "    return globals().setdefault(name, decimal)",
        late="import sys, struct, xml.dom.minidom\nsys.modules['library.alias'] = sys.modules[__name__]",
    )
    project.write("agent.py", LOOKS)
    project.record("python", "agent.py")
    multiply(project, "run", 3)
    assert_all_forked(warm_sweep(project))
