"""Makes seeded changes to the files under the given folders, and prints what it reads of them."""

import os
import random
import shutil
import sys

chance, roots = random.Random(sys.argv[1]), sys.argv[2:]


def place():
    return os.path.join(chance.choice(roots), *chance.choices("abc", k=chance.randint(1, 3)))


def write(path, mode):
    with open(path, mode) as file:
        file.write(chance.choice("xyz"))


def read(path):
    with open(path) as file:
        return file.read()


def describe(path):
    status = os.lstat(path)
    return oct(status.st_mode), status.st_size if os.path.isfile(path) else None


ACTIONS = {
    "read": read,
    "list": lambda path: sorted(os.listdir(path)),
    "describe": describe,
    "write": lambda path: write(path, "w"),
    "append": lambda path: write(path, "a"),
    "make": os.makedirs,
    "move": lambda path: os.rename(path, place()),
    "link": lambda path: os.symlink(place(), path),
    "remove": os.remove,
    "remove all": shutil.rmtree,
    "chmod": lambda path: os.chmod(path, chance.choice([0o700, 0o755])),
}

for _ in range(150):
    name, path = chance.choice(list(ACTIONS)), place()
    try:
        print(name, path, ACTIONS[name](path))
    except OSError as error:
        print(name, path, error.errno)
