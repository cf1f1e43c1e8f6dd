import io
import os

import psycopg2

with psycopg2.connect(os.environ["DATABASE_URL"]) as db, db.cursor() as cursor:
    cursor.execute("select *, %s from orders where status = %s", [b"\0\xffblob", "lost"])
    print([(*row[:-1], bytes(row[-1])) for row in cursor.fetchall()])
    cursor.execute("update orders set status = 'refunded' where id = %s; select 1 + 1", [2])
    print(cursor.fetchall())
    cursor.copy_from(io.StringIO("5\tEve\n6\tMax\n"), "orders", columns=("id", "customer"))
    print(cursor.rowcount)
    large = db.lobject(0, "wb")
    print(large.write(b"large"))
    db.commit()
    try:
        cursor.execute("select * from absent")
    except psycopg2.errors.UndefinedTable as error:
        print(error.pgcode, db.get_transaction_status())
