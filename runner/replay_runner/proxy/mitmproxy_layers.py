"""Loads the layers of mitmproxy that we drive, and none of its others.

Its packages import every layer, QUIC among them, which is a third of the proxy's start-up. Import
this first, and only in a process that has no other use for mitmproxy.
"""

import importlib
import importlib.util
import sys
from types import ModuleType


def _empty_package(name: str) -> ModuleType:
    """Registers a package without running its `__init__`. Its modules can still be imported."""
    spec = importlib.util.find_spec(name)
    assert spec
    package = sys.modules[name] = importlib.util.module_from_spec(spec)
    return package


_empty_package("ruamel.yaml")  # for mitmproxy's files of options
_empty_package("wsproto")  # mitmproxy's HTTP model needs only its opcodes
_empty_package("mitmproxy.proxy.layers")
_http = _empty_package("mitmproxy.proxy.layers.http")
# The HTTP/2 layer takes the events from its package.
_events = importlib.import_module("mitmproxy.proxy.layers.http._events")
vars(_http).update({name: value for name, value in vars(_events).items() if name[0].isupper()})
