"""Who may use an index's tables: their owner, and the roles that were granted its state table.

A new table gets the database's default privileges, which on Supabase open it to the anonymous role. So they
are taken back in the transaction that makes it. Tables are given by their quoted names.
"""

import logging

from .connections import Connection

_RESTRICTED = "Tables of rows get the privileges that this table has."  # a comment on the state table's key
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
    """Revoke the privileges that a table got by default, and return the roles that lost them."""
    sql = (
        f"SELECT DISTINCT {_ROLE} FROM {_PRIVILEGES}"
        f" WHERE oid = to_regclass(%s) AND {_OWNED} AND grantee != relowner AND {_BY_DEFAULT}"
    )
    if roles := [role for (role,) in connection.execute(sql, [table, _PUBLIC_ROLES])]:
        connection.execute(f"REVOKE ALL ON {table} FROM {', '.join(roles)} CASCADE")
    return roles


def copy(connection: Connection, state_table: str, table: str) -> None:
    """Grant on `table` what is granted on `state_table`."""
    held = f"SELECT privilege_type, {_ROLE}, is_grantable FROM {_PRIVILEGES} WHERE oid = to_regclass(%s)"
    owned = f"EXISTS (SELECT FROM pg_class WHERE oid = to_regclass(%s) AND {_OWNED})"
    for privilege, role, grantable in connection.execute(
        f"{held} AND {owned} EXCEPT {held}", [state_table, table, table]
    ).fetchall():
        connection.execute(f"GRANT {privilege} ON {table} TO {role}{' WITH GRANT OPTION' * grantable}")


def needs_restricting(connection: Connection, state_table: str) -> bool:
    """Whether this index still has its default privileges, and this connection can take them back."""
    sql = (
        f"SELECT FROM pg_class WHERE oid = to_regclass(%s) AND col_description(oid, 1) IS NULL AND {_OWNED}"
        " AND NOT current_setting('transaction_read_only')::boolean"
    )
    return bool(connection.execute(sql, [state_table]).rowcount)


def restrict(connection: Connection, state_table: str, rows: list[str]) -> None:
    """Take back an index's default privileges, once: whatever is granted after this was meant."""
    tables = [state_table, *rows]
    roles = {role for table in tables for role in revoke_defaults(connection, table)}
    connection.execute(f"COMMENT ON COLUMN {state_table}.name IS '{_RESTRICTED}'")
    if roles and rows:
        logging.getLogger("latefold").warning(
            "latefold: default privileges no longer open this index to %s. To let a role read it, run: "
            "GRANT SELECT ON %s TO the_role",
            ", ".join(sorted(roles)),
            ", ".join(tables),
        )
