"""What a recording did to the files in its working folder."""

import attrs


@attrs.frozen
class Workspace:
    commit: str | None = None
