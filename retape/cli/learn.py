import click

from retape.cli import output
from retape.reports.text import count, plain

_MOST_ROUNDS = 5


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
    import attrs

    from retape import config
    from retape.cassettes.files import outline
    from retape.replayer.learning.reruns import learn as compare_reruns
    from retape.runner import child_process, rules_file

    output.recover(outline.locate(name).parent)
    path = outline.existing(name)
    settings = config.load()
    known = len(settings.rules)
    # A rule can let the agent get further, and so show more: a path that the model sends back.
    for _ in range(_MOST_ROUNDS):
        reruns = [
            child_process.replay(path, command, settings=settings, loose=True) for _ in range(2)
        ]
        lesson = compare_reruns(reruns[0].session.player, reruns[1].session.player)
        settings = attrs.evolve(settings, rules=(*settings.rules, *lesson.rules))
        stopped_early = any(f.pattern == "missing" for f in reruns[0].report.findings)
        proof = child_process.replay(path, command, settings=settings)
        if proof.report.passed or not lesson.rules or not (stopped_early or lesson.unexplained):
            break

    if rules := settings.rules[known:]:
        file, text = rules_file.add(rules)
        output.say(plain(f"learned {count(len(rules), 'rule')} -> {file}"))
        output.say("\n".join(map(plain, text.splitlines())))
    else:
        output.say("learned no rule: nothing shaped like an id, path, clock or duration varied")
    for line in lesson.unexplained[:10]:
        output.say(plain(f"nondeterminism, not learned: {line}", 600))
    output.warn(proof.warnings)
    objection = "the reruns differ in ways that no rule explains" * bool(lesson.unexplained)
    output.conclude(attrs.evolve(proof.report, objection=objection), (), explain=False, err=True)
