"""A command's help: its options in groups, with its own first, and an example."""

from collections import defaultdict
from typing import Any

from typer.core import TyperCommand

from distlda.commands.declaring import declaring_classes
from distlda.commands.requests import COMMANDS


class GroupedCommand(TyperCommand):
    """Typer groups options only through rich, which is slow to import."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        request = COMMANDS[str(self.name)]
        declared_in = declaring_classes(request)
        sections: dict[str, list[tuple[str, str]]] = defaultdict(list)
        for parameter in self.get_params(ctx):
            key = str(parameter.name)
            if key in request.ARGUMENTS:
                heading = "Arguments"
            elif key in declared_in:
                heading = vars(declared_in[key]).get("HEADING", "Options")
            else:
                heading = "Printing"
            if record := parameter.get_help_record(ctx):
                sections[heading].append(
                    (key.upper(), record[1]) if key in request.ARGUMENTS else record
                )
        with formatter.section("Example"):
            formatter.write(f"  distlda {self.name} {request.EXAMPLE}\n")
        for heading, records in sections.items():
            with formatter.section(heading):
                formatter.write_dl(records)
