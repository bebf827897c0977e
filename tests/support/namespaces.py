"""Prefixes that run a command with fewer rights."""

AS_A_USER = ("unshare", "--user", "--map-user=1234", "--map-group=1234")
# A user with no privileges, in a namespace that allows no further user namespace.
REFUSED = (
    *("unshare", "--user", "--map-root-user", "sh", "-c"),
    'echo 1 > /proc/sys/user/max_user_namespaces && exec "$@"',
    *("sh", *AS_A_USER),
)
