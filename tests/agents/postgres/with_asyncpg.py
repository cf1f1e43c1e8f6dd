import asyncio
import os

import asyncpg


async def refund(pool, number):
    async with pool.acquire() as db, db.transaction():
        order = await db.fetchrow("select * from orders where id = $1", number)
        await db.execute("insert into refunds (order_id, amount) values ($1, $2)", number, 10)
        async with db.transaction():
            mine = await db.fetchval("select max(order_id) from refunds where id = lastval()")
        return order["customer"], order["total"], mine


async def main():
    async with asyncpg.create_pool(os.environ["DATABASE_URL"], min_size=1, max_size=3) as pool:
        print(await asyncio.gather(*(refund(pool, 1 + number % 3) for number in range(6))))
        async with pool.acquire() as db:
            await db.execute("create type mood as enum ('calm', 'cross')")
            print(await db.fetchval("select $1::mood[]", ["calm"]))
            await db.executemany("insert into orders (id) values ($1)", [[10], [11]])
            print(await db.copy_records_to_table("orders", records=[(12, "Eve", 1, "new")]))
            async with db.transaction():
                rows = db.cursor("select id from orders order by id", prefetch=2)
                print([row["id"] async for row in rows])
            news = asyncio.Queue()
            await db.add_listener("news", lambda *event: news.put_nowait(event[-1]))
            await pool.execute("notify news, 'first'")
            print(await news.get())
            try:
                await db.fetch("select * from absent")
            except asyncpg.UndefinedTableError as error:
                print(error)


asyncio.run(main())
