"""The facts and wording of each kind of difference, except drift, which is in `drift`."""

from msgspec.structs import replace

from retape.replayer.noise.shapes import LEARN_HINT
from retape.replayer.report import Amended, Detail

_UNDO = "Undo the change, or record again if it is intended."
_LEARN_OR_UNDO = f"{LEARN_HINT} If not, undo the change or record again."


class Compared(Detail, frozen=True, kw_only=True):
    """The base of the details whose wording names the earlier run."""

    baseline: str = "baseline"

    def against(self, baseline: str) -> Detail:
        return replace(self, baseline=baseline)


class AboutStep(Compared, frozen=True, kw_only=True):
    """The base of the details whose message starts by naming a step."""

    step: int
    under_tool: str | None = None
    """The tool that made this call, if the finding is reported in the tool's name."""

    @property
    def subject(self) -> str:
        if self.under_tool:
            return f"The call that {self.under_tool} made at step {self.step}"
        return f"Step {self.step}"


class Missing(AboutStep, frozen=True):
    def describe(self) -> tuple[str, str]:
        return f"{self.subject} of the {self.baseline} did not happen.", _UNDO


class OnlyMissing(AboutStep, frozen=True):
    """The first missing call of a run that has no other difference, and lacks no write."""

    call_count: int

    def describe(self) -> tuple[str, str]:
        what = "1 call is" if self.call_count == 1 else f"{self.call_count:,} calls are"
        return (
            f"{self.subject} of the {self.baseline} did not happen. "
            f"{what} missing, and the rest of the run is unchanged.",
            f"If the agent has a cache that was cold for the {self.baseline} and is warm now, "
            "clear it or turn it off. If not, undo the change or record again.",
        )


class Added(AboutStep, frozen=True):
    nearest: tuple[int, str] | None = None
    """The number and tool of the most similar step in the baseline."""

    def describe(self) -> tuple[str, str]:
        hint = " The nearest there is step {}, {}.".format(*self.nearest) if self.nearest else ""
        return f"{self.subject} is not in the {self.baseline}.{hint}", _UNDO


class Changed(AboutStep, frozen=True):
    baseline_step: int
    like_noise: bool
    missed: bool = False

    def describe(self) -> tuple[str, str]:
        place = f"at step {self.baseline_step} of" if self.baseline_step != self.step else "in"
        result = ", so the cassette has no answer for it" * self.missed
        message = f"{self.subject} sent other values than {place} the {self.baseline}{result}."
        return message, _LEARN_OR_UNDO if self.like_noise else _UNDO


class AlreadyPlayed(AboutStep, frozen=True):
    """A miss that repeats an earlier call, which used up the recording."""

    first_step: int
    stale_argument: str | None = None
    like_noise: bool = False

    def describe(self) -> tuple[str, str]:
        what, fix = "is not in the cassette", _LEARN_OR_UNDO if self.like_noise else _UNDO
        if name := self.stale_argument:
            what = f"sends a stale {name}"
            fix = f"Send the next {name}, not the one that step {self.first_step} already sent."
        reason = f"it repeats step {self.first_step}, whose recording was already played"
        return f"{self.subject} {what}: {reason}.", fix


class NewWrite(AboutStep, frozen=True):
    def describe(self) -> tuple[str, str]:
        fix = "Remove the write, or record again if it is intended."
        return f"{self.subject} is a write that the {self.baseline} did not make.", fix


class SyntheticAnswer(AboutStep, frozen=True):
    """One of the two answers came from retape: an injected fault, or the error for a miss."""

    in_baseline: bool
    missed: bool

    def describe(self) -> tuple[str, str]:
        what = "was a miss" if self.missed else "got an injected answer"
        where = f" in the {self.baseline}" * self.in_baseline
        return f"{self.subject} {what}{where}.", ""


class Echo(AboutStep, frozen=True):
    write_tool: str
    write_step: int

    def describe(self) -> tuple[str, str]:
        write = f"{self.write_tool}, step {self.write_step}"
        return f"{self.subject} reads what a differing write changed: {write}.", ""


class Reordered(AboutStep, frozen=True):
    baseline_step: int
    passed_tool: str | None
    """A tool that shares data with this step, and changed places with it."""

    def describe(self) -> tuple[str, str]:
        moved = f"{self.subject} was step {self.baseline_step} in the {self.baseline}"
        if self.passed_tool is None:
            return f"{moved}.", ""
        fix = (
            "Make the two calls in their earlier order, or record again if the new one is intended."
        )
        return f"{moved}, and passed {self.passed_tool}, which shares its data.", fix


class LedToMiss(Amended, frozen=True):
    """A finding that is fatal only because a miss is reported through it."""

    step: int
    tool: str

    def describe(self) -> tuple[str, str]:
        message, fix = self.difference.describe()
        return f"{message} Step {self.step}, {self.tool}, is not in the cassette.", fix


class ExitStatus(Compared, frozen=True):
    before: int
    after: int
    """Negative for a signal."""

    def describe(self) -> tuple[str, str]:
        code = self.after
        ended = f"was killed by signal {-code}" if code < 0 else f"exited with status {code}"
        fix = "Record again to keep the fix." if code == 0 else "See the agent's own output."
        return f"The agent {ended}; the {self.baseline}'s status was {self.before}.", fix
