"""The actions of a run, and what its seed decides about each call."""

import random
from dataclasses import dataclass, replace

from tests.support.gateway import action

# As documented. Nothing here is imported from the gateway's insides.
LEASE = 8
TIMEOUT, ASYNC_TIMEOUT = 2, 3
# Well above the slowest answer, or a request still on its way would pass for one that never came.
SETTLE_AFTER = 2
SLOWEST = 0.5
# How long a program hangs before it acts. A live gateway kills it long before, and so does the watchdog of a
# dead one. One whose gateway is frozen acts when every clock says that it no longer can.
STALL = LEASE + ASYNC_TIMEOUT + SETTLE_AFTER + 1

_PROBE = {"action": "find", "params": "{ref: params.ref}", "applied": "data.found"}
_PROBE |= {"settle_after": SETTLE_AFTER}
_WRITE = {"no_effect": [503]}
# What every connector has.
COMMON = {"version": "1.0.0", "timeout": TIMEOUT, "async_timeout": ASYNC_TIMEOUT, "duplicate_window": 86400}
COMMON |= {"breaker": {"cooldown": 1}}
HTTP_ACTIONS = [
    action("read", "GET"),
    action("write", **_WRITE),
    action("probed", reconcile=_PROBE, **_WRITE),
    action("idempotent", idempotency_header="Key", reconcile=_PROBE | {"on_mismatch": "retry"}, **_WRITE),
    action("deferred", deferred={"param": "notify"}, **_WRITE),
    action("find", "GET"),
    action("step", reconcile=_PROBE, compensate={"action": "undo", "params": "{ref: params.ref}"}, **_WRITE),
    action("undo", reconcile=_PROBE | {"applied": "data.found == `false`"}, **_WRITE),
]
WITHOUT_PROBE = ("write", "deferred")
STEPS = ("a", "b", "c")

# It lives until the system has acted, and the system acts only while it lives.
_SCRIPT = 'exec 3<>"/dev/tcp/127.0.0.1/$PORT" || exit 75; echo "$1 $$" >&3; read -r code <&3; exit "$code"'


def manifests(mail_port, program_port, database_url):
    """The connectors beside the HTTP one."""

    def described(name, **keys):
        types = {"ref": "string", "delay": "number", "refused": "boolean"}
        schema = {"type": "object", "properties": {key: {"type": kind} for key, kind in types.items()}}
        return {"name": name, "description": f"Does {name}.", "input_schema": schema, **keys}

    message = {"to": "'li@example.com'", "subject": "params.ref", "text": "'Hello'"}
    mail = {"kind": "smtp", "host": "127.0.0.1", "port": mail_port, "tls": "none", "from": "shop@example.com"}
    mail["actions"] = [described("smtp", message=message, reconcile=_PROBE)]

    run, codes = ["bash", "-c", _SCRIPT, "script", "{ref}"], {"business": [3], "not_done": [75]}
    program = {"kind": "command", "env": {"PORT": str(program_port)}, "max_processes": 64}
    program["actions"] = [described("command", run=run, exit_codes=codes, reconcile=_PROBE)]

    insert = "INSERT INTO orders VALUES (:ref, :delay, :refused) RETURNING ref"
    select = "SELECT count(*) > 0 AS found FROM orders WHERE ref = :ref"
    row = {"select": "rows[0]"}
    database = {"kind": "sql", "url": database_url, "tls": "none", "auth": {"credential": "orders"}}
    database["actions"] = [
        described("sql", statement=insert, response=row, reconcile=_PROBE | {"action": "count"}),
        described("count", statement=select, response=row, effect="read"),
    ]

    steps = [
        {"id": name, "action": "step", "params": f"{{ref: join('/', [params.ref, '{name}'])}}"}
        for name in STEPS
    ]
    flows = {"kind": "workflow", "version": "1.0.0"}
    flows["actions"] = [described("workflow", steps=steps, output="{ref: params.ref}")]
    return [
        each | {"name": each["kind"]} for each in (COMMON | mail, COMMON | program, COMMON | database, flows)
    ]


MIX = {"read": 1, "write": 2, "probed": 4, "idempotent": 2, "deferred": 1, "workflow": 1}
MIX |= {"smtp": 3, "sql": 3, "command": 3}
STALLING = ("stall, then done",)
# "Busy" is the system's word that it did nothing. After an "error" the gateway cannot tell.
_CONDUCT = {
    "done": 10,
    "slow, then done": 4,
    "done, then slow": 4,
    "busy": 1,
    "error": 1,
    "done, then error": 1,
    "hang up": 1,
    "done, then hang up": 1,
}


@dataclass(frozen=True)
class Planned:
    ref: str
    action: str
    mode: str = "sync"
    # Without a key, only the duplicate guard stands between a repeat and a second write.
    keyed: bool = True
    wait: float = 5
    callback: bool = False
    # How the system treats the first requests. It does any later one, so that a repeat always shows.
    conduct: tuple[str, ...] = ()
    delay: float = 0
    # The system says no wherever it would have done it.
    refused: bool = False
    # The deliveries of its callback that the receiver turns away.
    rebuffs: int = 0


def parts_of(call):
    """The writes that make up a call. A workflow's last step is treated as the call would have been."""
    if call.action != "workflow":
        return [call]
    first, second, last = (replace(call, ref=f"{call.ref}/{name}", action="step") for name in STEPS)
    return [
        replace(first, conduct=("slow, then done",), refused=False),
        replace(second, conduct=("done, then slow",), refused=False),
        last,
    ]


def plan(calls, seed, actions):
    rng = random.Random(seed)

    def draw(weights, count):
        return rng.choices(list(weights), list(weights.values()), k=count)

    def conduct(name):
        if name == "command" and rng.random() < 0.4:
            return STALLING
        return tuple(draw(_CONDUCT, rng.choice([1, 1, 2])))

    return [
        Planned(
            ref=f"call-{number}",
            action=name,
            mode=rng.choice(["sync", "async"]),
            # An idempotent action is safe to repeat only under its key, and so is a slow workflow.
            keyed=rng.random() < 0.7 or name in ("idempotent", "workflow"),
            wait=rng.choice([0.05, 5, 5]),
            callback=rng.random() < 0.5,
            conduct=conduct(name),
            delay=round(rng.uniform(0, SLOWEST), 3),
            refused=rng.random() < (0.3 if name == "workflow" else 0.05),
            rebuffs=rng.choice([0, 0, 0, 1, 2]),
        )
        for number, name in enumerate(draw({name: MIX[name] for name in actions}, calls))
    ]
