"""Shell completion."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from retape import startup

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"], case_sensitive=False))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print a shell's completion script.

    \b
    Example:
      eval "$(retape completion bash)"
    """
    script = startup.shell_completion.get_completion_class(shell)
    assert script
    click.echo(script(context.find_root().command, {}, "retape", "_RETAPE_COMPLETE").source())


def cassette_names(_: click.Context, __: click.Parameter, typed: str) -> list["CompletionItem"]:
    folder = Path("cassettes")
    names = (str(path.relative_to(folder).with_suffix("")) for path in folder.rglob("*.jsonl"))
    found = [name for name in names if name.startswith(typed) and not name.startswith(".")]
    item = startup.shell_completion.CompletionItem
    return [item(name) for name in sorted(found)] or [item(typed, "file")]
