"""The differences that are tolerated only because nothing was changed that could have caused them."""

from enum import StrEnum


class Doubt(StrEnum):
    """A doubtful kind of difference. Each value is the reason that a report gives."""

    OWN_COMMAND = "the agent, which is unchanged, started it for itself, and it changed nothing"
    OWN_LISTING = "the agent, which is unchanged, listed it for itself, as on a timer"
    OWN_TOKEN = "a random token that the agent, which is unchanged, made for itself"
    OWN_FILE = "a file that a shell wrote among the state that the unchanged agent keeps for itself"
    ONE_WRITERS_ORDER = "the order of the lines that one thread of a parallel command printed"
    WHOLE_SECONDS = "a duration in whole seconds that fits into the command that printed it"
    BARE_DURATION = "a length of time that fits into what each run had just done"
    UNPROVEN = "it looks made up, and nothing that the agent was given has changed"
    WAIT = "a wait of another length, by an agent that is unchanged"
    EARLY_WRITE = "a write that came early, by an agent that is unchanged, as when threads race"
    LOGGED_ERROR = "an error that an unchanged agent logged otherwise"
    REPEATS = "an unchanged agent repeated it more or less often, as it does until a deadline"
    REFUSED_WRITE = "an unchanged agent tried to write among its programs, which a replay refuses"
    REMOVED_FILE = "a file that an unchanged agent made and removed in one run only"
    LOST_CONTENT = "another content in a file that an unchanged agent then removed or overwrote"
    DATAGRAM = "another content in the datagrams of an unchanged agent"
    UNSEEN_WRITE = "a write whose content cannot be seen, by an agent that is unchanged"
    RATE = "a speed that an unchanged agent measured"
    SHARED_POOL = (
        "threads that share a pool or a lock may come in another order, and no input has changed"
    )
