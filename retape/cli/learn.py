"""`retape learn`."""

import attrs
import click

from retape.cassettes.files import outline
from retape.cli import output
from retape.reports.text import count, plain
from retape.runner import learning, rules_file


@click.command(cls=output.AgentCommand)
@click.argument("name")
@output.agent_command
def learn(name: str, command: tuple[str, ...]) -> None:
    """Find the values that vary by themselves, offline, and write rules for them.

    Reruns the agent at least three times. Tools that run inside it run each time, side effects
    included. Exits as the last replay, which proves the rules, does.

    \b
    Example:
      retape learn triage -- python agent.py
    """
    output.recover(outline.locate(name).parent)
    rules, unexplained, proof = learning.learn(outline.existing(name), command)
    if rules:
        file, text = rules_file.add(rules)
        output.say(plain(f"learned {count(len(rules), 'rule')} -> {file}"))
        output.say("\n".join(map(plain, text.splitlines())))
    else:
        output.say("learned no rule: nothing shaped like an id, path, clock or duration varied")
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
