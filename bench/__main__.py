import importlib
import sys

NAMES = (
    "cold",
    "sweep",
    "recording",
    "redaction",
    "coding",
    "large",
    "scaling",
    "store",
    "player",
    "gateway",
    "audit",
    "remote",
    "importing",
    "narrowing",
)

if unknown := set(sys.argv[1:]) - set(NAMES):
    sys.exit(f"bench: there is no benchmark {min(unknown)}. Choose from {', '.join(NAMES)}.")
chosen, sys.argv[1:] = sys.argv[1:] or NAMES, []
for name in chosen:
    print(f"\n== {name}", flush=True)
    importlib.import_module(f"bench.{name}").main()
