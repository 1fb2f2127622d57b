"""An estimator as notebooks show it."""

from html import escape
from typing import Any

LONGEST = 80  # characters of a value


def as_html(title: str, parameters: dict[str, Any], fitted: dict[str, Any] | None) -> str:
    """The title, which opens to the parameters and the fitted attributes."""
    rows = "".join(
        f'<tr><td style="text-align: left"><code>{escape(name)}</code></td>'
        f'<td style="text-align: left"><code>{escape(_brief(value))}</code></td></tr>'
        for name, value in (parameters | (fitted or {})).items()
    )
    status = "not fitted" if fitted is None else "fitted"
    summary = f"<summary><code>{escape(title)}</code> ({status})</summary>"
    return f"<details>{summary}<table>{rows}</table></details>"


def _brief(value: Any) -> str:
    """Arrays only by their shape, so that nothing is fetched from a device or computed."""
    if shape := tuple(getattr(value, "shape", ())):
        return f"array of shape {shape}"
    text = repr(value)
    return text if len(text) <= LONGEST else text[: LONGEST - 3] + "..."
