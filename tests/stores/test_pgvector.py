"""What is PostgreSQL's own: failures, passwords, other people's tables, and recall through its graph."""

import json
import multiprocessing
import runpy
import secrets
import socket
import subprocess
import sys
import tempfile
import traceback
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

import numpy as np
import oracle
import pytest

import latefold
from latefold import Index
from latefold.cli import main

psycopg = pytest.importorskip("psycopg")

IDS, SETS = oracle.names(30), oracle.topical(0, 30)
DEFAULTS, READER = "ALTER DEFAULT PRIVILEGES IN SCHEMA public", "a %s reader"


@pytest.fixture
def table():
    return f"test_{secrets.token_hex(4)}"


@pytest.fixture
def url(postgres, table):
    return f"{postgres.url.replace('postgres@', 'postgres:hunter2@')}&table={table}"


@pytest.fixture
def admin(postgres):
    with psycopg.connect(postgres.url, autocommit=True) as connection:
        yield connection


def refusal(kind, location):
    with pytest.raises(kind) as caught:
        Index(location)
    assert "ter2" not in "".join(traceback.format_exception(caught.value))
    return str(caught.value)


def test_another_process_needs_only_the_url(url, tmp_path):
    with Index(url) as index:
        index.add(IDS, SETS)
        expected = [[hit.id, hit.score] for hit in index.search(SETS[4], 3, candidates=5)]
    np.save(tmp_path / "query.npy", SETS[4])
    code = """import json, sys, numpy, latefold
hits = latefold.Index(sys.argv[1]).search(numpy.load(sys.argv[2]), 3, candidates=5)
print(json.dumps([[hit.id, hit.score] for hit in hits]))"""
    done = subprocess.run([sys.executable, "-c", code, url, tmp_path / "query.npy"], capture_output=True)
    assert (json.loads(done.stdout), done.stderr) == (expected, b"")  # although it never closed the index


def test_a_table_that_is_not_ours_is_left_alone(url, table, admin):
    admin.execute(f"CREATE TABLE {table} AS SELECT 'state' AS name, 1 AS revision, 'x'::bytea AS value")
    assert "did not make" in refusal(ValueError, url)
    assert admin.execute(f"SELECT * FROM {table}").fetchall() == [("state", 1, b"x")]


@pytest.fixture
def supabase(postgres, admin, table):
    """A database with Supabase's older default grants, and a function for a role's URL to an index in it."""
    for role in ("anon", "authenticated", "service_role BYPASSRLS", '"a %s reader"', "owner"):
        with suppress(psycopg.errors.DuplicateObject):
            admin.execute(f"CREATE ROLE {role} LOGIN")
    admin.execute(f"CREATE DATABASE {table} OWNER owner")
    address = postgres.url.replace("/postgres?", f"/{table}?")
    with psycopg.connect(address, autocommit=True) as connection:
        connection.execute("CREATE EXTENSION vector; SET ROLE owner")
        connection.execute(f"{DEFAULTS} GRANT ALL ON TABLES TO anon, authenticated, service_role")
        yield connection, lambda role: address.replace("postgres@", f"{quote(role)}@")


def tables(connection):
    return [
        name for (name,) in connection.execute("SELECT tablename FROM pg_tables WHERE schemaname = 'public'")
    ]


def let_in(connection):
    """Each role that may do anything at all, with the number of tables that it may do it to."""
    return dict(
        connection.execute(
            "SELECT rolname, count(*) FROM pg_roles, unnest(%s::text[]) name"
            " WHERE rolcanlogin AND NOT rolsuper AND has_table_privilege(oid, name,"
            " 'SELECT, INSERT, UPDATE, DELETE, TRUNCATE, TRIGGER, REFERENCES') GROUP BY rolname",
            [tables(connection)],
        ).fetchall()
    )


def test_only_roles_that_were_given_access_have_it(supabase, monkeypatch):
    connection, url_of = supabase
    connection.execute("ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO PUBLIC")
    with Index(url_of("owner")) as index:
        index.add(IDS, SETS)
        assert let_in(connection) == {"owner": 2}
        assert "GRANT" in refusal(PermissionError, url_of("anon"))
        connection.execute(f'GRANT SELECT ON {", ".join(tables(connection))} TO "{READER}"')
        compact, grant = (
            index.store.driver.compact,
            "GRANT SELECT, INSERT, UPDATE, DELETE ON latefold TO service_role",
        )
        monkeypatch.setattr(  # in the middle of the retraining
            index.store.driver,
            "compact",
            lambda *given, **how: (connection.execute(grant), compact(*given, **how)),
        )
        before = tables(connection)
        index.optimize()
    with Index(url_of("owner")), Index(url_of(READER)) as reader, Index(url_of("service_role")) as writer:
        assert tables(connection) != before
        assert let_in(connection) == {"owner": 2, READER: 2, "service_role": 2}
        assert writer.delete(["0"]) == 1 and reader.search(SETS[4], 1, candidates=5)[0].id == "4"
        with pytest.raises(PermissionError):
            reader.delete(["1"])


@pytest.mark.parametrize("defaults_changed", [False, True])
def test_an_index_that_has_default_privileges_loses_them_once(
    supabase, monkeypatch, caplog, defaults_changed
):
    connection, url_of = supabase
    with monkeypatch.context() as patch:  # as the first release made it
        for name in ("restrict", "revoke_defaults", "copy"):
            patch.setattr(f"latefold.stores.remote.pgvector.privileges.{name}", lambda *_: None)
        with Index(url_of("owner")) as index:
            index.add(IDS, SETS)
    both = ", ".join(tables(connection))
    connection.execute(f'GRANT SELECT ON {both} TO "{READER}"')
    if defaults_changed:
        connection.execute(f"{DEFAULTS} REVOKE ALL ON TABLES FROM anon, authenticated")
    for unable in (url_of(READER), url_of("owner") + "&options=-cdefault_transaction_read_only%3Don"):
        with Index(unable) as index:
            assert len(index) == 30 and "anon" in let_in(connection)

    Index(url_of("owner")).close()
    assert let_in(connection) == {"owner": 2, READER: 2}
    assert "anon, authenticated, service_role" in caplog.text
    connection.execute(caplog.messages[0].partition("run: ")[2].replace("the_role", "service_role"))
    with Index(url_of("owner")) as index, Index(url_of("service_role")) as reader:
        index.optimize()
        assert len(reader) == 30 and let_in(connection) == {"owner": 2, READER: 2, "service_role": 2}


def test_a_server_that_goes_down_and_comes_back(url, postgres):
    with Index(url) as index:
        index.add(IDS[:10], SETS[:10])
        postgres.stop()
        try:
            assert "cannot reach" in refusal(ConnectionError, url)
            with pytest.raises(ConnectionError, match="repeat the call"):
                index.add(IDS, SETS)
        finally:
            postgres.start()
        index.add(IDS, SETS)
        assert len(index) == 30


def test_a_dropped_connection(url, admin, monkeypatch):
    def drop():
        admin.execute(
            "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE application_name = 'latefold'"
        )

    with Index(url) as index:
        index.add(IDS[:10], SETS[:10])
        drop()
        assert len(index) == 10  # an idle one is replaced unnoticed
        insert = psycopg.Cursor.executemany
        with monkeypatch.context() as patch, pytest.raises(ConnectionError):
            patch.setattr(psycopg.Cursor, "executemany", lambda *arguments: (insert(*arguments), drop()))
            index.add(IDS, SETS)
        assert len(index) == 10
        index.add(IDS, SETS)
        assert len(index) == 30


def test_a_forked_child_leaves_its_parents_connections_alone(url, admin):
    def backends():
        return set(admin.execute("SELECT pid FROM pg_stat_activity WHERE application_name = %s", [name]))

    def child():
        assert len(index) == 30 and backends() > before
        index.close()

    name = secrets.token_hex(4)
    with Index(f"{url}&application_name={name}") as index:
        index.add(IDS, SETS)
        before = backends()
        (process := multiprocessing.get_context("fork").Process(target=child)).start()
        process.join()
        assert process.exitcode == 0 and len(index) == 30 and backends() >= before


def test_a_failure_to_connect_gives_its_reason_and_logs_nothing(url, caplog):
    assert '"absent" does not exist' in refusal(ConnectionError, url.replace("/postgres?", "/absent?"))
    assert not caplog.records


def test_a_request_that_gets_no_answer_times_out(url, table, admin):
    Index(url).close()
    with Index(f"{url}&timeout=1") as index:
        with admin.transaction():
            admin.execute(f"LOCK {table}")
            with pytest.raises(ConnectionError, match="no answer in 1 s"):
                len(index)
        assert len(index) == 0


def test_a_server_that_never_greets_times_out():
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as listener:
        listener.bind(f"{folder}/.s.PGSQL.5432")
        listener.listen()
        assert "timeout" in refusal(ConnectionError, f"postgresql:///db?host={folder}&port=5432&timeout=1")


@pytest.mark.parametrize(
    ("form", "kind"),
    [
        ("postgresql://me:hun@ter2@/db?host={}", ConnectionError),
        ("POSTGRES://me@/db?host={}&password=hunter2", ConnectionError),
        ("postgresql://me:hun%zzter2@/db?host={}", ValueError),
        ("postgresql://me:ter2/x@/db?host={}", ValueError),
        ("postgresql://me:ter2?x=y@/db?host={}", ValueError),
        ("postgresql://me:hunter2@/db?host={}&tabel=x", ValueError),
        ("postgresql://me:hunter2@/db?host={}&table=a;b", ValueError),
        ("postgresql://me:hunter2@/db?host={}&timeout=0", ValueError),
        ("postgresql:/me:hunter2@/db?host={}", ValueError),
        ("mysql://me:hunter2@/db?host={}", ValueError),
    ],
)
def test_a_bad_url_shows_no_password_and_makes_no_folder(form, kind, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    refusal(kind, form.format(tmp_path))
    assert not list(Path().iterdir())


def test_the_command_line_shows_no_password(url, capsys):
    with Index(url) as index:
        index.add(IDS, SETS)
    assert main(["info", url]) == main(["delete", url, "3"]) == 0
    with pytest.raises(SystemExit):
        main([url, "info"])
    printed = "".join(capsys.readouterr())
    assert "holds 29" in printed and "hunter2" not in printed


def test_an_encoder_past_the_limit_is_refused(url):
    with pytest.raises(ValueError, match="can index 32,000"):
        Index(url, encoder=latefold.Encoder(32, size=40_960))
    with pytest.raises(FileNotFoundError):
        Index(url, create=False)


def test_recall_in_a_narrow_cone_that_arrives_late(url, shared):
    """It is first trained on one document outside the cone."""
    data = runpy.run_path(shared / "data" / "vectors.py")["load"]("selqa")
    documents = np.split(data["tokens"], data["offsets"][1:-1])[:1000]
    documents[1:], queries = oracle.cone(documents[1:], 0), oracle.cone(list(data["queries"][:40]), 0)
    ids = oracle.names(len(documents))
    with Index(url) as index:
        for start, stop in [(0, 1), (1, 2), (2, 200), (200, 1000)]:
            index.add(ids[start:stop], documents[start:stop])
        assert oracle.recall(index.search_many(queries), oracle.score_table(queries, documents), ids) >= 0.93
