"""The result of a SQL query, through SQLAlchemy."""

import math
import os
import re
from collections import Counter
from pathlib import Path
from typing import Annotated, Any, Self
from urllib.parse import quote

from pydantic import (
    Field,
    PlainSerializer,
    PlainValidator,
    TypeAdapter,
    ValidationInfo,
    model_validator,
)

from ambiset import (
    DataError,
    FilePath,
    Reader,
    SecretUrl,
    SpecError,
    check_time_limit,
    format_names,
    get_seconds_left,
    require_memory,
)

_SQLITE_PATTERN = re.compile(r"(sqlite(?:\+\w+)?:///)(?!file:|:memory:)([^?]+).*")
_BATCH_ROWS = 20_000
_BYTES_PER_CELL = 40
_CONNECT_TIMEOUT_SECONDS = 30
_SQLITE_CHECK_INTERVAL = 100_000


def _parse_url(value: Any, info: ValidationInfo) -> SecretUrl:
    """Return the URL, with an SQLite path resolved as any other path of the spec is."""
    if not isinstance(value, str) or "://" not in value:
        raise ValueError("expected a URL such as sqlite:///shop.db or postgresql://user@host/name")
    if match := _SQLITE_PATTERN.fullmatch(value):
        path = TypeAdapter(FilePath).validate_python(type(value)(match[2]), context=info.context)
        return SecretUrl(f"{match[1]}{path}")
    return SecretUrl(value)


DatabaseUrl = Annotated[
    SecretUrl,
    PlainValidator(_parse_url, json_schema_input_type=str),
    PlainSerializer(lambda url: url, return_type=Any),
]


class SqlReader(Reader):
    """The rows that a query returns. Its transaction is never committed."""

    name = "sql"

    url: DatabaseUrl | None = Field(
        None, description="An SQLAlchemy URL. Its password is masked in all output."
    )
    url_env: str | None = Field(
        None,
        pattern=r"^\w+$",
        description="In place of `url`: an environment variable that holds it.",
    )
    query: str = Field(min_length=1, description="One SELECT statement.")

    @model_validator(mode="after")
    def _check_single_url(self) -> Self:
        if (self.url is None) == (self.url_env is None):
            raise ValueError("give `url` or `url_env`, but not both")
        return self

    def describe(self) -> str:
        return f"${self.url_env}" if self.url is None else str(self.url)

    def read_table(self) -> dict[str, list[Any]]:
        try:
            import sqlalchemy
        except ImportError:
            raise SpecError(
                "`type: sql` needs SQLAlchemy", hint="install ambiset with its extra `sql`"
            ) from None
        url = self._get_url()
        try:
            with _create_engine(url).connect() as connection:
                _apply_time_limit(connection)
                return self._fetch_columns(connection)
        except (sqlalchemy.exc.SQLAlchemyError, ImportError, ValueError) as error:
            cause = " ".join(str(getattr(error, "orig", None) or error).split())
            hint = "check `url` and `query`"
            if isinstance(error, ImportError):
                hint = "install the database's driver"
        # Outside the handler, so that no traceback chains to a message with the password.
        check_time_limit()
        if cause == "interrupted":  # SQLite swallows the exception of its progress handler
            raise KeyboardInterrupt
        raise DataError(url.mask_message(cause)[:400], location=self.describe(), hint=hint)

    def _get_url(self) -> SecretUrl:
        if self.url is not None:
            return self.url
        if not (url := os.environ.get(self.url_env or "", "").strip()):
            raise DataError(
                f"the environment variable {self.url_env} is not set",
                hint="set it to the database's URL, or correct `url_env`",
            )
        return SecretUrl(url)

    def _fetch_columns(self, connection: Any) -> dict[str, list[Any]]:
        result = connection.exec_driver_sql(self.query)
        names = list(result.keys())
        if duplicates := [name for name, count in Counter(names).items() if count > 1]:
            raise DataError(
                f"more than one column is named {format_names(duplicates)}",
                location=self.describe(),
                hint="rename one with AS",
            )
        columns: list[list[Any]] = [[] for _ in names]
        for batch in result.partitions(_BATCH_ROWS):
            check_time_limit()
            for column, cells in zip(columns, zip(*batch, strict=True), strict=True):
                column.extend(cells)
            require_memory(
                _BYTES_PER_CELL * len(names) * len(columns[0]),
                "the query's result",
                "select fewer rows or columns",
            )
        return dict(zip(names, columns, strict=True))


def _create_engine(secret: SecretUrl) -> Any:
    """Return an engine with no pool, which is read-only for SQLite and PostgreSQL."""
    import sqlalchemy

    if match := _SQLITE_PATTERN.fullmatch(secret.unmasked):
        if not Path(match[2]).is_file():
            raise DataError(f"there is no file {match[2]}", hint="check `url`")
        query = {"mode": "ro", "uri": "true"}
        url = sqlalchemy.URL.create("sqlite", database=f"file:{quote(match[2])}", query=query)
    else:
        # An unescaped @ in the password would make its tail the host name, which errors print.
        text = re.sub(r"@(?=[^?]*@)", "%40", secret.unmasked)
        url = sqlalchemy.make_url(re.sub(r"^postgres://", "postgresql://", text))
    options = {"no_parameters": True, "stream_results": True}
    if url.get_backend_name() == "postgresql":
        timeout = max(1, int(min(_CONNECT_TIMEOUT_SECONDS, get_seconds_left())))
        url = url.update_query_dict({"connect_timeout": str(timeout), **url.query})
        options["postgresql_readonly"] = True
    return sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool, execution_options=options)


def _apply_time_limit(connection: Any) -> None:
    """Make the database abandon the query at the run's time limit."""
    if connection.dialect.name == "sqlite":
        connection.connection.set_progress_handler(
            lambda: get_seconds_left() <= 0, _SQLITE_CHECK_INTERVAL
        )
    elif connection.dialect.name == "postgresql" and math.isfinite(seconds := get_seconds_left()):
        milliseconds = min(max(1, math.ceil(1000 * seconds)), 2**31 - 1)
        connection.exec_driver_sql(
            f"SELECT set_config('statement_timeout', '{milliseconds}', true)"
        ).all()
