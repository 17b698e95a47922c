"""What is PostgreSQL's own: failures, passwords, other people's tables, and its scan."""

import json
import multiprocessing
import runpy
import secrets
import socket
import subprocess
import sys
import tempfile
import threading
import traceback
from collections import Counter
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from urllib.parse import quote

import numpy as np
import oracle
import pytest

import latefold
from latefold import Index
from latefold.cli import main
from latefold.stores.remote.driver import HasAny, Row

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
        assert let_in(connection) == {"owner": 5}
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
        assert let_in(connection) == {"owner": 5, READER: 5, "service_role": 5}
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
    every = ", ".join(tables(connection))
    connection.execute(f'GRANT SELECT ON {every} TO "{READER}"')
    if defaults_changed:
        connection.execute(f"{DEFAULTS} REVOKE ALL ON TABLES FROM anon, authenticated")
    for unable in (url_of(READER), url_of("owner") + "&options=-cdefault_transaction_read_only%3Don"):
        with Index(unable) as index:
            assert len(index) == 30 and "anon" in let_in(connection)

    Index(url_of("owner")).close()
    assert let_in(connection) == {"owner": 5, READER: 5}
    assert "anon, authenticated, service_role" in caplog.text
    connection.execute(caplog.messages[0].partition("run: ")[2].replace("the_role", "service_role"))
    with Index(url_of("owner")) as index, Index(url_of("service_role")) as reader:
        index.optimize()
        assert len(reader) == 30 and let_in(connection) == {"owner": 5, READER: 5, "service_role": 5}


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


@pytest.fixture
def guarded(postgres, table):
    """A role that must give its password. The role `barred` may not connect at all."""
    with psycopg.connect(postgres.url) as connection:
        connection.execute(f"CREATE ROLE {table} LOGIN PASSWORD 'another'")
    before = (rules := postgres.folder / "pg_hba.conf").read_text()
    postgres.stop()  # a reload would not say when it had taken effect
    rules.write_text(f"local all {table} scram-sha-256\nlocal all barred reject\n{before}")
    postgres.start()
    return table


def test_a_refused_login_gives_its_cause_and_is_not_for_retrying(url, guarded, caplog):
    for kind, old, new, cause in [
        (ValueError, "/postgres?", "/absent?", 'database "absent" does not exist'),
        (PermissionError, "postgres:", "absent:", 'role "absent" does not exist'),
        (PermissionError, "postgres:", "pg_monitor:", "not permitted to log in"),
        (PermissionError, "postgres:", "barred:", "pg_hba.conf rejects"),
        (PermissionError, "postgres:", f"{guarded}:", "password authentication failed"),
        (PermissionError, "postgres:hunter2", guarded, "no password supplied"),
    ]:
        message = refusal(kind, url.replace(old, new))
        assert cause in message and "repeat" not in message
    assert not caplog.records


def test_a_server_with_no_connection_to_spare_is_for_retrying(url, table, admin):
    admin.execute(f"CREATE ROLE {table} LOGIN CONNECTION LIMIT 0")
    assert "too many connections" in refusal(ConnectionError, url.replace("//postgres:", f"//{table}:"))


@contextmanager
def locked(address, name, mode):
    """Hold a lock until somebody has waited 0.4 seconds for it."""

    def release():
        waiting = "SELECT FROM pg_locks WHERE NOT granted AND relation = %s::regclass"
        while not (done.wait(0.01) or holder.execute(waiting, [name]).rowcount):
            pass
        done.wait(0.4)
        holder.rollback()

    with psycopg.connect(address) as holder:
        holder.execute(f"LOCK {name} IN {mode} MODE")
        done = threading.Event()
        (thread := threading.Thread(target=release)).start()
        try:
            yield
        finally:
            done.set()
            thread.join()


@pytest.mark.parametrize(
    ("setting", "place"),
    [("statement_timeout", "role"), ("lock_timeout", "database"), ("transaction_timeout", "url")],
)
def test_maintenance_outlasts_the_servers_timeouts(supabase, table, setting, place):
    connection, url_of = supabase
    if not connection.execute("SELECT FROM pg_settings WHERE name = %s", [setting]).rowcount:
        pytest.skip(f"this PostgreSQL has no {setting}")
    with Index(address := url_of("owner")) as index:
        index.add(IDS, SETS)
        (generation,) = index.store.driver.generations()
    if place == "url":
        address += f"&options=-c{setting}%3D300"
    else:
        target = f"ROLE owner IN DATABASE {table}" if place == "role" else f"DATABASE {table}"
        connection.execute(f"ALTER {target} SET {setting} = 300")
    with Index(address) as index:
        driver = index.store.driver
        for work in partial(driver.compact, everything=True), driver.drop:
            with locked(url_of("postgres"), f"latefold_{generation}", "SHARE UPDATE EXCLUSIVE"):
                work(generation)
            for _ in range(3):  # the pool lends its connections in turn
                assert driver._query(f"SHOW {setting}") == [("300ms",)]
        assert driver.generations() == []


@pytest.mark.parametrize("pooler", [False, True])
def test_a_vacuum_that_fails_or_is_behind_a_pooler_leaves_the_timeouts_on(url, monkeypatch, pooler):
    def execute(connection, sql, *values, **how):
        if sql.startswith("VACUUM"):
            seen.extend(real(connection, "SHOW statement_timeout").fetchone())
            sql = "SELECT 1 / 0"
        return real(connection, sql, *values, **how)

    seen, real = [], psycopg.Connection.execute
    with Index(f"{url}&options=-cstatement_timeout%3D9s") as index:
        index.add(IDS, SETS)
        driver = index.store.driver
        monkeypatch.setattr(psycopg.Connection, "execute", execute)
        if pooler:
            monkeypatch.setattr(psycopg.ConnectionInfo, "backend_pid", 0)
        with pytest.raises(OSError, match="division by zero"):
            driver.compact(*driver.generations(), everything=True)
        assert seen == ["9s" if pooler else "0"]
        assert [driver._query("SHOW statement_timeout") for _ in range(3)] == [[("9s",)]] * 3


def test_pgvector_in_a_schema_outside_the_search_path(supabase, caplog):
    connection, url_of = supabase
    schema = '"Our ""ext"", it\'s 100%s; --"'
    connection.execute(f"RESET ROLE; CREATE SCHEMA {schema}; ALTER EXTENSION vector SET SCHEMA {schema}")
    connection.execute(f"GRANT USAGE ON SCHEMA {schema} TO owner")
    with Index(url_of("owner")) as index:
        index.add(IDS, SETS)
        assert index.search(SETS[4], 1, candidates=5)[0].id == "4"
        connection.execute(f"ALTER SCHEMA {schema} RENAME TO moved")
        index.optimize()
        assert index.search(SETS[4], 1, candidates=5)[0].id == "4"
        assert len(tables(connection)) == 5 and not caplog.records
        assert index.store.driver._query("SHOW search_path") == [('"$user", public',)]
        connection.execute("REVOKE USAGE ON SCHEMA moved FROM owner")
        with pytest.raises(PermissionError, match="schema moved"):
            index.search(SETS[4], 1, candidates=5)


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


@pytest.mark.parametrize("size", [5, 64, 1001])
def test_the_scan_multiplies_each_rows_scaled_signs_by_a_sparse_query(url, size):
    rng = np.random.default_rng(size)
    vectors = (rng.normal(size=(60, size)) * rng.lognormal(size=(60, 1))).astype(np.float32)
    vectors[0] = 0
    query = np.array([3, -3, 2, -1, 0, *rng.choice([-3, -2, -1, 0, 0, 0, 1, 2, 3], size - 5)], np.float32)
    factors = np.square(vectors).sum(axis=1) / np.abs(vectors).sum(axis=1).clip(1e-30)
    expected = factors * (np.sign(vectors) @ query)
    with Index(url) as index:
        (driver := index.store.driver).create(name := "0000000a", size, b"")
        driver.write(
            name, [Row(f"{n:032x}", [n % 2], each, b"", b"", b"") for n, each in enumerate(vectors)], []
        )
        keys, estimates = driver.nearest(name, query / np.linalg.norm(query), 100, None)
        found = expected[[int(key, 16) for key in keys]]
        assert (
            len(keys) == 60 and (np.diff(estimates) <= 0).all() and np.corrcoef(found, estimates)[0, 1] > 0.98
        )
        odd, _ = driver.nearest(name, query / np.linalg.norm(query), 5, HasAny((1,)))
        assert sorted(odd) == sorted([key for key in keys if int(key, 16) % 2][:5])
        assert driver.nearest(name, 0 * query, 5, HasAny((2,)))[0] == []


@pytest.mark.parametrize(("bits", "most"), [(8, 80), (4, 80), (2, 1000)])
def test_coarse_records_spare_most_fetches_after_adds_updates_and_retraining(url, monkeypatch, bits, most):
    documents, queries = oracle.topical(1, 2000, dim=128), oracle.topical(2, 20, tokens=8, dim=128)
    ids, fetched = oracle.names(len(documents)), Counter()

    def fetch(generation, keys, fields):
        fetched.update(dict.fromkeys(fields, len(keys)))
        return real(generation, keys, fields)

    with Index(url, token_bits=bits) as index:
        index.add(ids, documents, metadata=[{"n": n} for n in range(len(ids))])
        real = index.store.driver.fetch
        monkeypatch.setattr(index.store.driver, "fetch", fetch)
        exact = [{hit.id for hit in hits} for hits in index.search_many(queries, recall=1.0)]
        for change in lambda: index.update(where={"n": {"$lt": 700}}, set={"new": True}), index.optimize:
            change()
            fetched.clear()
            found = [
                len(ids & {hit.id for hit in hits})
                for ids, hits in zip(exact, index.search_many(queries), strict=True)
            ]
            assert np.mean(found) >= 9.4 and fetched["record"] <= most * len(queries)
            assert bool(fetched["coarse"]) == (bits > 2)
