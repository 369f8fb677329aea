"""The SQL reader, against SQLite and a PostgreSQL server on a local socket."""

import os
import shutil
import sqlite3
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path
from urllib.parse import quote

import polars as pl
import pytest
import sqlalchemy

import ambiset
from ambiset.testing import check_reader
from ambiset_plugins.readers.sql import SqlReader
from tests.support import DATA, load_sample, write_spec

PASSWORD = "s3cr3t@p4ss/w0rd"
PASSWORD_PARTS = ("s3cr3t", "p4ss", "w0rd")
PENGUINS = pl.read_csv(DATA / "penguins.csv", null_values="NA")
QUERY = "select * from penguins"


def create_penguins(url):
    types = {pl.String: "text", pl.Float64: "numeric", pl.Int64: "integer"}
    columns = ", ".join(
        f"{name} {types[dtype.base_type()]}" for name, dtype in PENGUINS.schema.items()
    )
    values = ", ".join(f":{name}" for name in PENGUINS.columns)
    with sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool).begin() as connection:
        connection.exec_driver_sql(f"create table penguins ({columns})")
        insert = sqlalchemy.text(f"insert into penguins values ({values})")
        connection.execute(insert, PENGUINS.to_dicts())
    return url


@pytest.fixture
def sqlite_url(tmp_path):
    return create_penguins(f"sqlite:///{tmp_path}/shop.db")


@pytest.fixture(scope="module")
def postgres_url():
    """Start a server that listens only on a socket in its own directory, and asks for PASSWORD."""
    binaries = max(Path("/usr/lib/postgresql").glob("*/bin"), default=None)
    if binaries is None:
        pytest.skip("PostgreSQL is not installed: apt-get install postgresql")
    user = "postgres" if os.geteuid() == 0 else None  # the server refuses to run as root
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "password").write_text(PASSWORD)
        for path in (directory, f"{directory}/password") if user else ():
            shutil.chown(path, user)

        def run_program(name, *arguments):
            command = [binaries / name, "-D", "data", *arguments]
            subprocess.run(command, cwd=directory, user=user, check=True, stdout=subprocess.DEVNULL)

        run_program("initdb", "-U", "tester", "-A", "scram-sha-256", "--pwfile=password", "-N")
        options = f"-k {directory} -c listen_addresses= -c fsync=off"
        run_program("pg_ctl", "-o", options, "-l", "log", "start")
        try:
            password = quote(PASSWORD, safe="")
            yield create_penguins(f"postgresql://tester:{password}@/postgres?host={directory}")
        finally:
            run_program("pg_ctl", "-m", "immediate", "stop")


@pytest.fixture(params=["sqlite_url", "postgres_url"])
def url(request):
    return request.getfixturevalue(request.param)


def make_spec(query=QUERY, **keys):
    data = {"type": "sql", "query": query, "target": "body_mass_g", "missing": "drop", **keys}
    return {"task": "fit", "loss": "squared", "data": data}


def test_query_matches_csv(url):
    spec = make_spec(url=url)
    actual = ambiset.run(spec).values["coefficients"]
    assert actual == pytest.approx(ambiset.run(spec, PENGUINS).values["coefficients"], rel=1e-9)
    check_reader(SqlReader(url=url, query=QUERY))


def test_query_is_not_a_template(url):
    sample = load_sample(make_spec(f"{QUERY} where species like 'G%' and island <> ':x';", url=url))
    assert len(sample.rows) == 119


def test_postgres_types_are_read(postgres_url):
    query = """select gen_random_uuid() as key, date '2024-01-05' - n as day, n > 2 as flag,
        n / 3.0 as third, '{"a": 1}'::jsonb as meta, n::real as body_mass_g
        from generate_series(1, 4) n"""
    sample = load_sample(make_spec(query, url=postgres_url, id="key", time="day", exclude="meta"))
    assert sample.x.tolist() == [[n > 2, pytest.approx(n / 3)] for n in (4, 3, 2, 1)]


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("select * from nowhere", "nowhere"),
        ("select year, year from penguins", "more than one column is named 'year'"),
        (f"{QUERY} where year = 0", "`data` returned no rows"),
        ("delete from penguins returning *", "readonly|syntax error|read-only"),
    ],
)
def test_invalid_query_raises_and_changes_nothing(url, query, message):
    with pytest.raises(ambiset.DataError, match=message):
        ambiset.run(make_spec(query, url=url))
    assert load_sample(make_spec(url=url)).rows_in_file == len(PENGUINS)


def test_query_stops_at_time_limit(url):
    query = "with recursive t(n) as (select 1 union all select n + 1 from t) select max(n) from t"
    with pytest.raises(ambiset.TimeLimitError):
        ambiset.run(make_spec(query, url=url) | {"solver": {"type": "auto", "time_limit": 0.2}})


@pytest.mark.usefixtures("sqlite_url")
def test_sqlite_path_is_relative_to_spec_and_never_created(tmp_path):
    spec_path = write_spec(tmp_path / "fit.yaml", make_spec(url="sqlite:///shop.db"))
    assert ambiset.run(spec_path).values["rows_used"] == 333
    with pytest.raises(ambiset.DataError, match=r"there is no file .*shpo\.db"):
        ambiset.run(write_spec(spec_path, make_spec(url="sqlite:///shpo.db")))
    assert not (tmp_path / "shpo.db").exists()


def test_url_env_must_be_set(sqlite_url, monkeypatch):
    with pytest.raises(ambiset.DataError, match="SHOP_URL is not set"):
        ambiset.run(make_spec(url_env="SHOP_URL"))
    monkeypatch.setenv("SHOP_URL", sqlite_url)
    assert ambiset.run(make_spec(url_env="SHOP_URL")).values["rows_used"] == 333


def test_resumed_sweep_follows_database(sqlite_url, tmp_path):
    spec = make_spec(url=sqlite_url) | {"sweep": {"seed": [0]}}

    def run_sweep():
        (run,) = ambiset.run(spec, out=tmp_path / "out").runs
        stored = tmp_path / "out" / run.name / "result.json"
        return ambiset.Result.load(stored).values["rows_used"], stored.stat().st_mtime_ns

    assert run_sweep() == run_sweep()
    with closing(sqlite3.connect(tmp_path / "shop.db", autocommit=True)) as connection:
        connection.execute("delete from penguins where species <> 'Gentoo'")
    assert run_sweep()[0] == 119


@pytest.mark.parametrize(
    ("make_keys", "arguments", "status"),
    [
        (lambda url: {"url": url}, [], 0),
        (lambda url: {"url": url.replace(quote(PASSWORD, safe=""), PASSWORD)}, [], 0),
        (lambda url: {"url_env": "SHOP_URL"}, [], 0),
        (lambda url: {"url": url}, ["--set", "sweep={data.url: ['URL']}"], 0),
        (lambda url: {"url": url}, ["--set", "sweep={seed: [0, 1]}", "--jobs", "2"], 0),
        (lambda url: {"url": url.replace("w0rd", "w0rd2")}, [], 3),
        (lambda url: {"url": url.replace("w0rd", "") + "&password=s3cr3t"}, [], 3),
        (lambda url: {"url": url.replace("postgresql:", "unknown:")}, [], 3),
        (lambda url: {"url": url, "query": "select nonsense"}, [], 3),
        (lambda url: {"url_env": url}, [], 2),
        (lambda url: {"url": url}, ["--set", "data.ulr=URL"], 2),
        (lambda url: {"url": url}, ["--set", "data=URL"], 2),
    ],
)
def test_password_reaches_no_output(
    postgres_url, cli, tmp_path, monkeypatch, make_keys, arguments, status
):
    monkeypatch.setenv("SHOP_URL", postgres_url)
    spec_path = write_spec(tmp_path / "fit.yaml", make_spec(**make_keys(postgres_url)))
    arguments = [
        argument.replace("'URL'", repr(postgres_url)).replace("=URL", f"={postgres_url}")
        for argument in arguments
    ]
    result = cli("run", spec_path, "--out", "out", "--json", "--verbose", *arguments)
    assert result.status == status, result.err
    files = list((tmp_path / "out").rglob("*"))
    texts = [
        result.out,
        result.err,
        *map(str, files),
        *(f.read_text() for f in files if f.is_file()),
    ]
    if not arguments:
        explanation = cli("explain", spec_path)
        texts += [explanation.out, explanation.err]
    assert [part for part in PASSWORD_PARTS if any(part in text for text in texts)] == []


def test_query_without_type_names_the_reader(sqlite_url):
    with pytest.raises(ambiset.SpecError, match="add `type: sql`"):
        ambiset.run({"task": "outliers", "data": {"url": sqlite_url, "query": QUERY}})
