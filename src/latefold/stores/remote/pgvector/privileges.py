"""Who may use an index's tables: their owner, and the roles that were granted its main table.

A new table gets the database's default privileges, which on Supabase open it to the anonymous role. So they
are taken back in the transaction that makes it. Tables are given by their quoted names.
"""

import logging

from .connections import Connection

_SETTLED = "Tables of rows get the privileges that this table has."  # a comment on the main table's key
# Supabase's public roles, which keep their privileges on older tables after the defaults have been changed.
_PUBLIC_ROLES = ["anon", "authenticated"]
_ROLE = "CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END"
_PRIVILEGES = "pg_class, aclexplode(coalesce(relacl, acldefault('r', relowner)))"
_OWNED = "pg_has_role(relowner, 'USAGE')"
_BY_DEFAULT = (
    "(grantee IN (SELECT (aclexplode(defaclacl)).grantee FROM pg_default_acl WHERE defaclobjtype = 'r'"
    " AND defaclrole = relowner AND defaclnamespace IN (0, relnamespace))"
    " OR grantee IN (SELECT oid FROM pg_roles WHERE rolname = ANY(%s)))"
)


def revoke_defaults(connection: Connection, table: str) -> list[str]:
    """Returns the roles that lost their privileges."""
    sql = (
        f"SELECT DISTINCT {_ROLE} FROM {_PRIVILEGES}"
        f" WHERE oid = to_regclass(%s) AND {_OWNED} AND grantee != relowner AND {_BY_DEFAULT}"
    )
    if roles := [role for (role,) in connection.execute(sql, [table, _PUBLIC_ROLES])]:
        connection.execute(f"REVOKE ALL ON {table} FROM {', '.join(roles)} CASCADE")
    return roles


def copy(connection: Connection, home: str, table: str) -> None:
    """Grant on `table` what is granted on `home`."""
    held = f"SELECT privilege_type, {_ROLE}, is_grantable FROM {_PRIVILEGES} WHERE oid = to_regclass(%s)"
    owned = f"EXISTS (SELECT FROM pg_class WHERE oid = to_regclass(%s) AND {_OWNED})"
    for privilege, role, grantable in connection.execute(
        f"{held} AND {owned} EXCEPT {held}", [home, table, table]
    ).fetchall():
        connection.execute(f"GRANT {privilege} ON {table} TO {role}{' WITH GRANT OPTION' * grantable}")


def need_settling(connection: Connection, home: str) -> bool:
    """Whether this index still has its default privileges, and this connection can take them back."""
    sql = (
        f"SELECT FROM pg_class WHERE oid = to_regclass(%s) AND col_description(oid, 1) IS NULL AND {_OWNED}"
        " AND NOT current_setting('transaction_read_only')::boolean"
    )
    return bool(connection.execute(sql, [home]).rowcount)


def settle(connection: Connection, home: str, rows: list[str]) -> None:
    """Take back an index's default privileges, once: whatever is granted after this was meant."""
    tables = [home, *rows]
    roles = {role for table in tables for role in revoke_defaults(connection, table)}
    connection.execute(f"COMMENT ON COLUMN {home}.name IS '{_SETTLED}'")
    if roles and rows:
        logging.getLogger("latefold").warning(
            "latefold: default privileges no longer open this index to %s. To let a role read it, run: "
            "GRANT SELECT ON %s TO the_role",
            ", ".join(sorted(roles)),
            ", ".join(tables),
        )
