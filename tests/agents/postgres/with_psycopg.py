import datetime
import os
import uuid
from decimal import Decimal

import psycopg
from psycopg.types.json import Jsonb

URL = os.environ["DATABASE_URL"]
VALUES = [
    7, 2**40, -1.5, Decimal("-1234.5600"), Decimal("NaN"), True, None, "Zoë ⣿\\", b"\0\xff\xfeblob",
    uuid.UUID(int=5), datetime.date(2020, 2, 29), datetime.datetime(2001, 2, 3, 4, 5, 6),
    datetime.datetime(2001, 2, 3, tzinfo=datetime.UTC), datetime.timedelta(days=3), Jsonb({"a": [1]}),
    [[1, None], [3, 4]], ["a", "b"],
]  # fmt: skip

with psycopg.connect(URL) as db, psycopg.connect(URL, autocommit=True) as other:
    db.add_notice_handler(lambda notice: print("notice:", notice.message_primary))
    for number in (1, 2, 3) * 3:  # from the sixth on, it is prepared
        print(db.execute("select * from orders where id = %s", [number]).fetchone())
    for mark, binary in (("%t", False), ("%b", True)):
        sql = "select " + ", ".join([mark] * len(VALUES))
        print(db.execute(sql, VALUES, binary=binary).fetchone())
    db.execute("do $$ begin raise notice 'hello; there'; end $$")
    db.commit()

    with db.transaction():
        db.execute("insert into refunds (order_id, amount) values (%s, %s)", [2, 10])
        try:
            with db.transaction():
                db.execute("insert into orders (id) values (1)")
        except psycopg.errors.UniqueViolation as error:
            print(error.diag.constraint_name, db.info.transaction_status.name)

    try:
        with db.pipeline():
            db.cursor().executemany("insert into orders (id) values (%s)", [[10], [11]])
            db.execute("select 1 / 0")
            db.execute("insert into orders (id) values (12)")
    except psycopg.Error as error:
        print(type(error).__name__, db.info.transaction_status.name)
    db.rollback()

    with db.cursor() as cursor:
        with cursor.copy("copy orders (id, customer) from stdin") as copy:
            for number in range(20, 25):
                copy.write_row([number, f"c{number}"])
        with cursor.copy("copy (select id from orders order by id) to stdout") as copy:
            print(list(copy.rows()))
    with db.cursor("several") as cursor:
        cursor.execute("select id from orders order by id")
        print(cursor.fetchmany(2), cursor.fetchall())
    db.execute("set timezone to 'Asia/Tokyo'")
    print(db.info.timezone)
    db.commit()

    other.execute("listen news")
    db.execute("notify news, 'first'")
    db.commit()
    print([(each.channel, each.payload) for each in other.notifies(stop_after=1)])
    other.execute("create table later (id int unique deferrable initially deferred)")
    try:
        other.execute("insert into later values (%s), (%s)", [1, 1])
    except psycopg.errors.UniqueViolation:
        print("refused at its commit")
