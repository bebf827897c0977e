"""`retape learn`."""

import attrs
import click

from retape import config
from retape.cassettes.files import outline, reader
from retape.cassettes.workspace import Workspace
from retape.cli import output
from retape.reports.text import count, plain
from retape.runner import child_process, learning, rules_file
from retape.runner.setup import Options, Setup


@click.command(cls=output.AgentCommand)
@click.argument("name")
@output.agent_command
@output.input_options
def learn(
    name: str,
    command: tuple[str, ...],
    scratch: bool | None,
    clock: str | None,
    random: str | None,
    tools: str | None,
) -> None:
    """Find the values that vary by themselves, offline, and write rules for them.

    Reruns the agent at least four times. Tools that run inside it run each time, side effects
    included, so give --scratch for an agent that edits files. Exits as the last replay, which
    proves the rules, does. With no COMMAND, NAME is a scenario in the settings.

    \b
    Example:
      retape learn triage -- python agent.py
    """
    options = Options(scratch=scratch, clock=clock, random=random, tools=tools)
    name, command, options = output.take_scenario(name, command, options)
    output.recover(outline.locate(name).parent)
    path, settings = outline.existing(name), config.load()
    if not (settings.replay.scratch if options.scratch is None else options.scratch):
        _warn_of_edits(reader.read(path).outcome.workspace)
    rules, unexplained = learning.learn(path, command, options, settings, output.say)
    if rules:
        file, text = rules_file.add(rules)
    # The proof runs with the settings file as it now is, like every later replay.
    output.say("retape: one ordinary replay, to check the result")
    proof = child_process.replay(Setup(path, options), command)
    if rules:
        output.say(plain(f"learned {count(len(rules), 'rule')} -> {file}"))
        output.say("\n".join(map(plain, text.splitlines())))
    else:
        output.say("learned no rule: no id, path, clock, duration or order varied without one")
    for line in unexplained[:10]:
        output.say(plain(f"nondeterminism, not learned: {line}", 600))
    output.print_notices(proof.session.notices())
    objection = "the reruns differ in ways that no rule explains" * bool(unexplained)
    output.conclude(
        attrs.evolve(proof.report, objection=proof.report.objection or objection),
        (),
        explain=False,
        err=True,
    )


def _warn_of_edits(workspace: Workspace | None) -> None:
    if workspace is None:
        return
    changed = (path for path, edit in workspace.files.items() if edit.before != edit.after)
    edited = [path for path in changed if "__pycache__" not in path.split("/")]
    if edited:
        others = f" and {count(len(edited) - 1, 'other file')}" * (len(edited) > 1)
        output.say(
            f"warning: the recording changed {plain(edited[0], 200)}{others}, so the reruns may "
            "not start from the files that it started from. Give --scratch to make sure they do."
        )
