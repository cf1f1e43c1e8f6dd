"""Reads as much of SQL as it takes to name a statement, and to tell what it may do."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import Literal

_TOKEN = re.compile(
    r"""--[^\n]*+|/\*.*?(?:\*/|\Z)|[eE]'(?:[^'\\]++|\\.?|'')*+'?|'(?:[^']++|'')*+'?"""
    r"""|(\$(?:[^\W\d]\w*+)?\$).*?(?:\1|\Z)|"(?:[^"]++|"")*+"?|\$\d++|\w[\w$]*+|::|\|\||\S""",
    re.DOTALL,
)
_VALUE = re.compile(r"[eE]?'|\$")
_NAME = re.compile(r'"|[^\W\d](?!\')')


def _words(text: str) -> frozenset[str]:
    return frozenset(text.upper().split())


_SAME_VERBS = {"START": "BEGIN", "END": "COMMIT", "ABORT": "ROLLBACK"}
_CHANGE_ROWS = _words("insert update delete merge")
_WRITES = _CHANGE_ROWS | _words(
    "truncate create alter drop grant revoke comment refresh reindex cluster vacuum notify import"
)
_TWO_PHASES = ("PREPARE TRANSACTION", "COMMIT PREPARED", "ROLLBACK PREPARED")
_QUERIES = _words("select values table with explain declare copy")
_READS = _words(
    "show fetch move close listen unlisten savepoint release rollback begin set reset discard "
    "deallocate prepare lock analyze"
)
CONTROLS = _words("begin set reset discard deallocate")
"""They change only the session."""
_BEFORE_TABLE = _words("into update from table truncate copy listen unlisten notify")
_NO_TABLE = _words("if not exists only table")
_AFTER_TABLE = _words("( values select")
_CONSTRAINTS = _words("constraint primary unique check foreign exclude")
_ENDS_A_VALUE = _words("and or where from returning on ; set")
# Any other name before a parenthesis is a function that may write.
_HARMLESS_CALLS = _words("""
    select from where and or not in exists any all some as on using over filter values join by
    having union intersect except lateral case when then else between like ilike distinct row array
    group with materialized recursive limit offset copy explain to stdout rollup cube sets is for
    cast coalesce nullif greatest least extract substring trim position overlay numeric decimal
    varchar char timestamp timestamptz time interval vector bit
    count sum min max avg stddev variance array_agg string_agg bool_and bool_or percentile_cont
    row_number rank dense_rank lag lead first_value last_value unnest generate_series
    lower upper length char_length octet_length concat concat_ws replace substr left right btrim
    split_part format md5 encode decode repeat lpad rpad regexp_replace regexp_match starts_with
    convert_to convert_from abs round floor ceil sqrt power mod random now date date_trunc date_part
    age to_char to_date to_timestamp clock_timestamp gen_random_uuid
    array_length array_to_string cardinality
    to_json to_jsonb row_to_json json_agg jsonb_agg json_build_object jsonb_build_object
    jsonb_object_agg jsonb_each jsonb_each_text jsonb_array_elements jsonb_array_elements_text
    jsonb_extract_path_text jsonb_typeof to_tsvector to_tsquery plainto_tsquery ts_rank similarity
    cosine_distance l2_distance inner_product pg_sleep pg_typeof pg_backend_pid pg_get_expr
    pg_table_is_visible pg_type_is_visible pg_get_userbyid format_type
""")
_ABOUT_THE_SESSION = _words(
    "version current_schema current_database current_setting set_config to_regtype to_regclass "
    "pg_advisory_unlock_all"
)


@dataclass(frozen=True)
class Statement:
    tokens: tuple[str, ...]
    words: tuple[str, ...]
    """The tokens in capitals."""

    @cached_property
    def verb(self) -> str:
        first = next((word for word in self.words if word != "("), "")
        if first == "WITH":
            return next(self._changes(), "SELECT")
        if (both := " ".join(self.words[:2])) in _TWO_PHASES:
            return both
        if first == "ROLLBACK" and "TO" in self.words:
            return "ROLLBACK TO"
        return _SAME_VERBS.get(first, first) if first.isalpha() else "SQL"

    def _changes(self) -> Iterator[str]:
        for before, word in pairwise(("", *self.words)):
            if word in _CHANGE_ROWS and before not in ("FOR", "KEY"):
                yield word

    def _functions(self) -> set[str]:
        words, found = self.words, set()
        for at in range(1, len(words)):
            is_call = words[at] == "(" and _NAME.match(words[at - 1])
            if is_call and words[at - 2] not in ("AS", "COPY", ")", "WITH", "RECURSIVE"):
                has_schema = at > 2 and words[at - 2] == "." and words[at - 3] != "PG_CATALOG"
                found.add(f"{words[at - 3]}.{words[at - 1]}" if has_schema else words[at - 1])
        return found - _HARMLESS_CALLS

    @cached_property
    def table(self) -> str:
        """The first that it names outside parentheses, or else inside."""
        words, depth, found = (*self.words, ""), 0, list[tuple[int, int]]()
        for at, word in enumerate(words[:-1]):
            depth += (word == "(") - (word == ")")
            is_lead = words[at - 1] in _BEFORE_TABLE or words[at - 1] in ("EXISTS", "ONLY")
            if is_lead and word not in _NO_TABLE and _NAME.match(word):
                found.append((depth, at))
                if not depth:
                    break
        if not found:
            return ""
        at = min(found)[1]
        end = at + (3 if words[at + 1] == "." else 1)
        return "".join(map(name_in, self.tokens[at:end]))

    @cached_property
    def is_about_the_session(self) -> bool:
        """Whether it is a read that drivers make of a new connection, or of a type that they meet."""
        if self.verb == "SHOW" or self.words in (("CLOSE", "ALL"), ("UNLISTEN", "*")):
            return True
        if self.verb != "SELECT" or self.effect[0] != "read":
            return False
        if "PG_TYPE" in self.words:
            return True
        is_constant = self.words == ("SELECT", "1")
        return "FROM" not in self.words and (is_constant or bool(self._functions()))

    @cached_property
    def effect(self) -> tuple[Literal["read", "write", "unknown"], str]:
        verb = self.verb
        if verb in _WRITES or verb == "COMMIT":
            return "write", f"it is the SQL statement {verb}"
        if verb in _READS:
            return "read", f"it is the SQL statement {verb}"
        if verb not in _QUERIES or (verb == "EXPLAIN" and {"EXECUTE", "CREATE"} & set(self.words)):
            return "unknown", f"{verb} may do anything"
        if change := next(self._changes(), ""):
            return "write", f"it holds the SQL statement {change}"
        if "INTO" in self.words or (verb == "COPY" and "STDOUT" not in self.words):
            return "write", "it fills a table or a file"
        if unknown := self._functions() - _ABOUT_THE_SESSION:
            return "unknown", f"it calls the function {min(unknown).lower()}"
        return "read", "it is a query that calls no function of the database's own"

    @cached_property
    def is_idempotent(self) -> bool:
        """Whether the same statement again would change nothing more."""
        words = set(self.words)
        is_relative = bool(words & {"+", "-", "*", "/", "||", "LIMIT"})
        if self.verb == "INSERT":
            return "CONFLICT" in words and not is_relative
        if self.verb in ("UPDATE", "DELETE"):
            return not is_relative
        return self.verb in _WRITES - {"MERGE", "NOTIFY"} or self.verb == "COMMIT"

    @cached_property
    def labelled(self) -> list[tuple[str, str]]:
        """Each literal and `$n`, with the column or the setting that it is given for."""
        return list(self._labelled())

    def _labelled(self) -> Iterator[tuple[str, str]]:
        columns, label, depth, place = self._inserted_columns(), "", 0, -1
        for before, word, token in zip(("", *self.tokens), self.words, self.tokens, strict=False):
            depth += (word == "(") - (word == ")")
            if word in ("=", "TO") and _NAME.match(before):
                label = name_in(before)
            elif word == "PASSWORD":
                label = "password"
            elif word in _ENDS_A_VALUE:
                label, place = "", -1
            elif word in ("VALUES", "UNNEST") or (place >= 0 and not depth):
                place = 0
            elif word == "," and depth == (place >= 0):
                label, place = "", place + (place >= 0)
            elif _VALUE.match(token):
                name = columns[place] if 0 <= place < len(columns) else label
                yield from [(name, token)] if name else ()

    def _inserted_columns(self) -> list[str]:
        if self.verb not in ("INSERT", "COPY") or not {"(", ")"} <= set(self.words):
            return []
        listed = self.tokens[self.words.index("(") + 1 : self.words.index(")")]
        return [name_in(token) for token in listed if token != ","]

    def copied(self, rows: Sequence[str]) -> Iterator[tuple[str, str]]:
        """Yields each value of a COPY's rows with its column, if the statement lists those."""
        columns, mark = self._inserted_columns(), "," if "CSV" in self.words else "\t"
        for row in rows if columns else ():
            yield from zip(columns, row.split(mark), strict=False)

    def unnamed_values(self) -> Iterator[tuple[int, str]]:
        """Yields each literal and `$n` of an INSERT that lists no columns, with its place in its row."""
        words = self.words
        if self.verb != "INSERT" or "INTO" not in words:
            return
        ends = (at for at in range(words.index("INTO"), len(words)) if words[at] in _AFTER_TABLE)
        if (start := next(ends, 0)) and words[start] != "(":
            level, depth, place = int(words[start] == "VALUES"), 0, 0
            for token in self.tokens[start:]:
                depth += (token in ("(", "[")) - (token in (")", "]"))
                place = 0 if depth < level else place + (token == "," and depth == level)
                yield from [(place, token)] if _VALUE.match(token) else ()

    def unnamed_copied(self, rows: Sequence[str]) -> Iterator[tuple[int, str]]:
        """Yields each value of a COPY that lists no columns, with its place in its row."""
        is_unnamed = self.verb == "COPY" and "FROM" in self.words
        if is_unnamed and "(" not in self.words[: self.words.index("FROM")]:
            for row in rows:
                yield from enumerate(row.split("," if "CSV" in self.words else "\t"))

    def created_columns(self) -> list[str]:
        """Returns the columns of a CREATE TABLE, if it names them all."""
        words, depth, columns = self.words, 0, []
        if self.verb != "CREATE" or "TABLE" not in words[:4] or {"INHERITS", "OF"} & set(words):
            return []
        for before, word, token in zip(("", *words), words, self.tokens, strict=False):
            if depth == 1 and before in ("(", ",") and word not in _CONSTRAINTS:
                columns.append(name_in(token))
            depth += (word in ("(", "[")) - (word in (")", "]"))
            if not depth and word in (")", "AS"):
                break
        return [] if "like" in columns else columns


def name_in(token: str) -> str:
    return token[1:-1] if token.startswith('"') else token.lower()


def value_of(token: str, parameters: dict[str, object]) -> object:
    """Returns what a literal or a `$n` stands for."""
    if token in parameters:
        return parameters[token]
    quoted = re.fullmatch(r"[eE]?'(.*)'|(\$\w*\$)(.*)\2", token, re.DOTALL)
    return quoted[3] or (quoted[1] or "").replace("''", "'") if quoted else name_in(token)


@lru_cache(64)
def statements_in(sql: str) -> tuple[Statement, ...]:
    tokens = [found[0] for found in _TOKEN.finditer(sql) if found[0][:2] not in ("--", "/*")]
    words = [token if _VALUE.match(token) else token.upper() for token in tokens]
    # A function's body has semicolons of its own.
    ends = [] if "ATOMIC" in words else [at for at, word in enumerate(words) if word == ";"]
    spans = ((start + 1, end) for start, end in pairwise([-1, *ends, len(words)]))
    return tuple(Statement(tuple(tokens[a:b]), tuple(words[a:b])) for a, b in spans if a < b)
