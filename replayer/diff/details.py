"""The facts and wording of each kind of difference, except drift, which is in `drift`."""

from retape.replayer.noise.shapes import LEARN_HINT
from retape.replayer.report import Detail

_UNDO = "Undo the change, or record again if it is intended."
_LEARN_OR_UNDO = f"{LEARN_HINT} If not, undo the change or record again."


class AboutStep(Detail, frozen=True, kw_only=True):
    """The base of the details whose message starts by naming a step."""

    step: int
    under_tool: bool = False
    """Whether the finding is reported in the name of the tool that made this call."""

    @property
    def subject(self) -> str:
        return f"Its call at step {self.step}" if self.under_tool else f"Step {self.step}"


class Missing(AboutStep, frozen=True):
    def describe(self) -> tuple[str, str]:
        return f"{self.subject} of the baseline did not happen.", _UNDO


class Added(AboutStep, frozen=True):
    nearest: tuple[int, str] | None = None
    """The number and tool of the most similar step in the baseline."""

    def describe(self) -> tuple[str, str]:
        hint = " The nearest is its step {}, {}.".format(*self.nearest) if self.nearest else ""
        return f"{self.subject} is a call that the baseline does not have.{hint}", _UNDO


class Changed(AboutStep, frozen=True):
    baseline_step: int
    like_noise: bool

    def describe(self) -> tuple[str, str]:
        message = f"{self.subject} differs from step {self.baseline_step} of the baseline."
        return message, _LEARN_OR_UNDO if self.like_noise else _UNDO


class AlreadyPlayed(AboutStep, frozen=True):
    """A miss that repeats an earlier call, which used up the recording."""

    first_step: int
    stale_argument: str | None = None
    like_noise: bool = False

    def describe(self) -> tuple[str, str]:
        what, fix = "is not in the cassette", _LEARN_OR_UNDO if self.like_noise else _UNDO
        if self.stale_argument:
            what, fix = f"sends a stale {self.stale_argument}", "Pass the new value on."
        reason = f"it repeats step {self.first_step}, whose recording was already played"
        return f"{self.subject} {what}: {reason}.", fix


class NewWrite(AboutStep, frozen=True):
    def describe(self) -> tuple[str, str]:
        fix = "Remove the write, or record again if it is intended."
        return f"{self.subject} is a write that the baseline did not make.", fix


class SyntheticAnswer(AboutStep, frozen=True):
    """One of the two answers came from retape: an injected fault, or the error for a miss."""

    in_baseline: bool
    missed: bool

    def describe(self) -> tuple[str, str]:
        what = "was a miss" if self.missed else "got an injected answer"
        return f"{self.subject} {what}{' in the baseline' * self.in_baseline}.", ""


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
        moved = f"{self.subject} was step {self.baseline_step} in the baseline"
        if self.passed_tool is None:
            return f"{moved}.", ""
        fix = "Make the two calls in a fixed order."
        return f"{moved}, and passed {self.passed_tool}, which shares its data.", fix


class LedToMiss(Detail, frozen=True):
    """A finding that is fatal only because a miss is reported through it."""

    difference: Detail
    step: int
    tool: str

    def describe(self) -> tuple[str, str]:
        message, fix = self.difference.describe()
        return f"{message} Step {self.step}, {self.tool}, is not in the cassette.", fix


class ExitStatus(Detail, frozen=True):
    before: int
    after: int
    """Negative for a signal."""

    def describe(self) -> tuple[str, str]:
        code = self.after
        ended = f"was killed by signal {-code}" if code < 0 else f"exited with status {code}"
        fix = "Record again to keep the fix." if code == 0 else "See the agent's own output."
        return f"The agent {ended}; the baseline's status was {self.before}.", fix
