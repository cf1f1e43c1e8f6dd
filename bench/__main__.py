import importlib
import sys

NAMES = (
    "start",
    "cold",
    "sweep",
    "recording",
    "source_lines",
    "redaction",
    "coding",
    "large",
    "queries",
    "scaling",
    "store",
    "player",
    "flags",
    "gateway",
    "audit",
    "remote",
    "importing",
    "narrowing",
    "mutation",  # last, because it exits with a status of its own
)

names, options = sys.argv[1:], []
if "mutation" in names:  # it alone has options, which are all that follows its name
    end = names.index("mutation") + 1
    names, options = names[:end], names[end:]
if unknown := set(names) - set(NAMES):
    sys.exit(f"bench: there is no benchmark {min(unknown)}. Choose from {', '.join(NAMES)}.")
for name in names or NAMES:
    print(f"\n== {name}", flush=True)
    sys.argv[1:] = options if name == "mutation" else []
    importlib.import_module(f"bench.{name}").main()
