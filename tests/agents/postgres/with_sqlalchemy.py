import os
from concurrent.futures import ThreadPoolExecutor

from sqlalchemy import create_engine, select, text
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column


class Base(DeclarativeBase):
    pass


class Ticket(Base):
    __tablename__ = "tickets"
    id: Mapped[int] = mapped_column(primary_key=True)
    subject: Mapped[str]


url = os.environ["DATABASE_URL"].replace("postgresql:", "postgresql+psycopg:")
engine = create_engine(url, pool_pre_ping=True, pool_size=2)
Base.metadata.create_all(engine)


def open_ticket(subject):
    with Session(engine) as session, session.begin():
        with session.begin_nested():
            session.add(ticket := Ticket(subject=subject))
        return session.scalar(select(Ticket.subject).where(Ticket.id == ticket.id))


with ThreadPoolExecutor(3) as threads:
    print(list(threads.map(open_ticket, "abcdef")))
with engine.connect().execution_options(stream_results=True) as db:
    print(db.execute(text("select subject from tickets order by subject")).scalars().all())
