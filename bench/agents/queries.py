"""Makes N small queries (`each N`), also printing their mean time (`timed N`), or reads N kB (`large N`)."""

import os
import sys
import time

import psycopg

db, count = psycopg.connect(os.environ["DATABASE_URL"], autocommit=True), int(sys.argv[2])
if sys.argv[1] == "large":
    rows = "select n, repeat(md5(n::text) || ' ', 30) as text from generate_series(1, %s) n"
    print(sum(len(text) + 10 for _, text in db.cursor().stream(rows, [count])))
else:
    started = time.perf_counter()
    for number in range(count):
        db.execute("select * from orders where id = 1 + %s %% 3", [number]).fetchone()
    if sys.argv[1] == "timed":
        print((time.perf_counter() - started) / count)
