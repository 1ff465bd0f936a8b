"""Let `plt.show()` show our figures, in a program that uses pyplot. Any other never loads it."""

from __future__ import annotations

import sys
import threading
from typing import Any

from matplotlib._pylab_helpers import Gcf
from matplotlib.figure import Figure

_MOST_OPEN = 19  # Matplotlib warns of more.


class Showable(Figure):
    """A figure that is drawn without pyplot, and can join it once it is finished."""

    is_saved = False

    def savefig(self, *arguments: Any, **options: Any) -> None:
        super().savefig(*arguments, **options)
        self.is_saved = True

    def show(self, warn: bool = True) -> None:
        if self.canvas.manager is None:
            _join_pyplot(self)
        super().show(warn)

    def _repr_mimebundle_(self, **options: Any) -> dict[str, Any]:
        """A notebook is about to show it, and would show it again among pyplot's at the end of the cell."""
        if (pyplot := sys.modules.get("matplotlib.pyplot")) and "inline" in pyplot.get_backend():
            pyplot.close(self)
        return {}


def offered(figure: Figure) -> Figure:
    """The figure, which becomes pyplot's current one if that is in use. Only the main thread may open a window."""
    is_main = threading.current_thread() is threading.main_thread()
    if is_main and "matplotlib.pyplot" in sys.modules and isinstance(figure, Showable) and not figure.canvas.manager:
        _join_pyplot(figure)
    return figure


def _join_pyplot(figure: Showable) -> None:
    from matplotlib import pyplot

    # Pyplot keeps every figure, so a loop that saves thousands would fill the memory. A closed one can still be saved.
    others = [manager.canvas.figure for manager in Gcf.get_all_fig_managers()]
    saved = [other for other in others if isinstance(other, Showable) and other.is_saved]
    for older in saved[: max(len(others) - _MOST_OPEN, 0)]:
        pyplot.close(older)
    existing: Any = lambda *arguments, **options: figure  # noqa: E731
    pyplot.figure(FigureClass=existing)
    if figure.axes:
        figure.sca(figure.axes[0])  # For plt.title and its like: the data, not the residuals.
