import os

import psycopg
from pgvector import Vector
from pgvector.psycopg import register_vector

with psycopg.connect(os.environ["DATABASE_URL"], autocommit=True) as db:
    db.execute("create extension vector")
    register_vector(db)
    db.execute("create table notes (text text, embedding vector(3))")
    for text, numbers in (("near", [1, 2, 3.5]), ("far", [9, -9, 0.25])):
        db.execute("insert into notes values (%s, %s)", [text, Vector(numbers)])
    nearest = "select * from notes order by embedding <-> %s limit 1"
    for binary in (False, True):
        print(db.execute(nearest, [Vector([1, 2, 3])], binary=binary).fetchone())
