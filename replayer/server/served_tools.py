"""Connects a replay to the serving of the tools that run inside the agent."""

from retape import startup
from retape.cassettes.kinds import function
from retape.cassettes.model import Exchange
from retape.replayer.matching import answers
from retape.replayer.server.played import Played
from retape.replayer.server.player import Player
from retape.replayer.tools.recorded_calls import RecordedCalls
from retape.replayer.tools.tool_player import ToolPlayer


def start(player: Player, has_shim: bool) -> ToolPlayer:
    def recorded() -> RecordedCalls:
        functions = function.names(player.cassette.exchanges)
        return RecordedCalls(player.baseline, player.tool_modes, player.settings.tools, functions)

    fit, take = player.fitter.value, player.matcher.take
    player.tools = ToolPlayer(recorded, fit, take, player.lock, has_shim)
    return player.tools


def reads_first(player: Player, played: Played) -> bool:
    """Whether a live answer may ask for a served tool, and so must pass `withhold` whole."""
    with player.lock:
        request = played.exchange.request
        return bool(player.tools) and startup.what_if.is_model(player.canon.call(request))


def withhold(player: Player, played: Played) -> Exchange | None:
    """The error to play in place of a finished answer that is not from the cassette, if that
    answer asks for a tool that cannot be served."""
    with player.lock:
        if not player.tools:
            return None
        answer = player.trace_alone(played.exchange)
        if not (problem := player.tools.open_new(answer, int(played.exchange.order) - 1)):
            return None
        request, message = played.exchange.request, ". ".join(problem.describe())
        return Exchange(request, answers.error_response(request, f"retape: {message}"))
