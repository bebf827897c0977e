"""Seeds the agent's random numbers.

Each top-level package has a sequence of its own in each process, thread and task. The agent's
numbers therefore depend neither on scheduling, nor on an SDK that draws once more in a replay for
the jitter of a retry.

Once the agent seeds the global generator, or reads or sets its state, every package draws from that
one generator, as without retape.
"""

from __future__ import annotations

import os
import sys

from . import generated, lineage
from .generated import OWN_PACKAGES, calling_package
from .imports import on_import
from .settings import setting

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

# The names of temporary files must stay unpredictable.
_NEVER_SEEDED = (*OWN_PACKAGES, "tempfile")
_COMPILED_FUNCTIONS = ("random", "getrandbits")
# Finding the caller takes microseconds, so draws beyond this number share the global generator.
_ATTRIBUTED_DRAWS = 20_000


class _Run:
    """The sequences of one process in one run."""

    def __init__(self, seed: str, process: lineage.Process) -> None:
        self.seed, self.process = seed, process
        self.agent_owns_state = False
        self.draws = 0
        self.undo: list[Callable[[], object]] = []
        self.forks: dict[int, str] = {}
        self._sequences: dict[tuple[str, str, str], Any] = {}

    def sequence(self, purpose: str, package: str = "") -> Any:
        key = purpose, package, lineage.caller()
        if key not in self._sequences:
            import random

            text = f"{self.seed} {self.process.name()} {key}"
            made = random.SystemRandom() if package in OWN_PACKAGES else random.Random(text)
            self._sequences.setdefault(key, made)
        return self._sequences[key]

    def new_seed(self, bits: int = 128) -> int | None:
        """The seed for a generator that the caller left unseeded; None to leave it so."""
        package = calling_package()
        if package in _NEVER_SEEDED:
            return None
        seed: int = self.sequence("seeds", package).getrandbits(bits)
        return seed


# The last run is the current one. The list is kept on `sys`, because a process may hold two copies
# of the shim, and only the first patches a module. None stands for a run without a seed.
_runs: list[_Run | None] = vars(sys).setdefault("_retape_random_runs", [None])


def install() -> None:
    """Seeds a process that a run has started. A run in this process calls `activate` instead."""
    if __package__ == "_retape_shim" and not _runs[-1] and setting("RETAPE_SHIM_SEED"):
        _runs.append(_Run(setting("RETAPE_SHIM_SEED"), lineage.Process()))
        _patch_modules()


def activate() -> None:
    """Seeds this process from the run's variables, which must be set, until `deactivate`."""
    seed = setting("RETAPE_SHIM_SEED")
    if not seed:
        _runs.append(None)
        return
    import random

    _patch_modules()
    run, inst = _Run(seed, lineage.Process("")), vars(random)["_inst"]
    _runs.append(None)
    state = random.getstate()
    run.undo.append(lambda: random.setstate(state))
    # A compiled function that was imported before the run draws from this state directly.
    inst.seed(run.sequence("global").getrandbits(128))
    if numpy_random := sys.modules.get("numpy.random"):
        _seed_numpy(run, numpy_random)
    _runs[-1] = run


def deactivate() -> None:
    """Gives the generators the state that they had before `activate`."""
    if len(_runs) > 1:
        run, _runs[-1] = _runs[-1], None
        for undo in run.undo if run else ():
            undo()
        _runs.pop()


def _patch_modules() -> None:
    consequence = "its random numbers differ in each run"
    on_import("os", _patch_fork, consequence)
    on_import("random", _patch_random, consequence)
    on_import("numpy.random", _patch_numpy, consequence)
    on_import("subprocess", _patch_subprocess, consequence)
    on_import("multiprocessing.util", _patch_multiprocessing, consequence)
    generated.install()


def _patch_random(module: Any) -> None:
    plain, inst = module.Random, module._inst
    compiled, plain_seed = plain.__base__, plain.seed

    def source() -> Any:
        """The calling package's sequence, or None for the global generator's own state."""
        if not (run := _runs[-1]):
            return None
        if run.agent_owns_state and "retape" not in sys.modules:
            return None
        package = calling_package()
        if package not in OWN_PACKAGES:
            if run.draws >= _ATTRIBUTED_DRAWS and not run.agent_owns_state:
                inst.seed(run.sequence("global").getrandbits(128))
            if run.agent_owns_state:
                return None
            run.draws += 1
        return run.sequence("draws", package)

    class Dispatch(compiled):  # type: ignore[misc,valid-type]
        """Stands below `Random`, whose methods reach it even if they were imported earlier."""

        __slots__ = ()

        def random(self) -> Any:
            sequence = source()
            return sequence.random() if sequence else compiled.random(inst)

        def getrandbits(self, k: int) -> Any:
            sequence = source()
            return sequence.getrandbits(k) if sequence else compiled.getrandbits(inst, k)

        def seed(self, a: Any = None) -> None:
            if run := _runs[-1]:
                run.agent_owns_state = a is not None
            compiled.seed(self, a)

        def getstate(self) -> Any:
            if (run := _runs[-1]) and not run.agent_owns_state:
                self.seed(run.sequence("global").getrandbits(128))
            return compiled.getstate(self)

        def setstate(self, state: Any) -> None:
            compiled.setstate(self, state)
            if run := _runs[-1]:
                run.agent_owns_state = True

    class Random(plain, Dispatch):  # type: ignore[misc,valid-type]
        def __reduce__(self) -> Any:
            return plain, (), self.getstate()

    def seed(self: Any, a: Any = None, version: int = 2) -> None:
        if a is None and self is not inst and (run := _runs[-1]):
            a = run.new_seed()
        plain_seed(self, a, version)

    inst.__class__ = Random
    plain.seed = seed
    for name in _COMPILED_FUNCTIONS:
        if getattr(getattr(module, name), "__self__", None) is inst:  # Not a test's mock.
            setattr(module, name, getattr(inst, name))


def _patch_numpy(module: Any) -> None:
    entropy = module.bit_generator.randbits

    def randbits(bits: int) -> Any:
        seed = run.new_seed(bits) if (run := _runs[-1]) else None
        return entropy(bits) if seed is None else seed

    module.bit_generator.randbits = randbits
    if run := _runs[-1]:
        _seed_numpy(run, module)


def _seed_numpy(run: _Run, module: Any) -> None:
    state = module.get_state()
    run.undo.append(lambda: module.set_state(state))
    # The seed must not depend on which thread is the first to import numpy.
    module.seed(list(f"{run.seed} {run.process.name()}".encode("utf-8", "replace")))


def _patch_fork(module: Any) -> None:
    from _thread import get_ident

    def before() -> None:
        if run := _runs[-1]:
            run.forks[get_ident()] = run.process.next_child("(fork)") + "f"

    def in_child() -> None:
        if run := _runs[-1]:
            name = run.forks.get(get_ident())
            _runs[-1] = _Run(run.seed, lineage.Process(name))

    if hasattr(os, "register_at_fork"):
        module.register_at_fork(before=before, after_in_child=in_child)


def _patch_subprocess(module: Any) -> None:
    execute = module.Popen._execute_child
    position = 5  # Of `env`, among the arguments that follow the command.

    def _execute_child(self: Any, command: Any, *rest: Any) -> Any:
        def spawn(env: Any) -> Any:
            return execute(self, command, *rest[:position], env, *rest[position + 1 :])

        run, env = _runs[-1], rest[position]
        if not run:
            return spawn(env)
        return run.process.start(command, spawn, os.environ if env is None else env)

    module.Popen._execute_child = _execute_child


def _patch_multiprocessing(module: Any) -> None:
    spawn = module.spawnv_passfds

    def spawnv_passfds(*args: Any) -> Any:
        run = _runs[-1]
        return run.process.start("multiprocessing", lambda _: spawn(*args)) if run else spawn(*args)

    module.spawnv_passfds = spawnv_passfds
