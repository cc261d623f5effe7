"""Tables in the terminal."""

from collections.abc import Iterable

from rich import box
from rich.console import Console
from rich.table import Table as RichTable

from jepagym.core.errors import printable
from jepagym.leaderboards.tables import Table


def show(tables: Iterable[Table]) -> None:
    # Wide enough for any table: a figure that is cut short to fit the window would be a wrong figure.
    console = Console(markup=False, highlight=False, emoji=False, width=1000)
    for table in tables:
        grid = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
        for place, column in enumerate(table.columns):
            grid.add_column(column.replace(" ", "\n"), justify="right" if table.is_numeric(place) else "left")
        for row in table.rows:
            grid.add_row(*map(str, row))
        console.print(f"\n{printable(table.title)}\n", style="bold")
        console.print(grid)
        for note in table.notes:
            console.print(printable(note), style="dim")
