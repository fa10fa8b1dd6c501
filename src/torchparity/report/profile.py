"""A profile as JSON and as a web page. Its text form is its `repr`."""

import json
from itertools import accumulate, groupby
from typing import Any

from torchparity.profiling.result import COLUMNS, FLOP_UNIT, Profile, count, size
from torchparity.report import page

_WIDTH, _HEIGHT = 1000, 260


def render_json(profile: Profile) -> str:
    return json.dumps(profile.to_dict(), indent=2) + "\n"


def render_html(profile: Profile) -> str:
    rows = zip(profile.modules, profile.rows(), strict=True)
    return page.render(
        "profile.html",
        profile=profile,
        columns=COLUMNS,
        rows=list(rows),
        unit=FLOP_UNIT,
        chart=_chart(profile),
        count=count,
        size=size,
    )


def _chart(profile: Profile) -> dict[str, Any]:
    """Stacked areas, with one column for each moment of the timeline."""
    moments = profile.timeline
    column, scale = _WIDTH / len(moments), _HEIGHT / max(profile.peak_bytes, 1)
    stacks = [list(accumulate(moment.memory.parts().values())) for moment in moments]
    areas = []
    for layer, name in enumerate(profile.peak.memory.parts()):
        tops = (_HEIGHT - stack[layer] * scale for stack in stacks)
        outline = "".join(f"V{top:.1f}h{column:.3f}" for top in tops)
        areas.append((name, f"M0 {_HEIGHT}{outline}V{_HEIGHT}Z"))
    phases, start = [], 0
    for phase, run in groupby(moments, lambda moment: moment.phase):
        phases.append((phase, start * column))
        start += len(list(run))
    return {
        "width": _WIDTH,
        "height": _HEIGHT,
        "column": column,
        "areas": areas[::-1],  # the tallest first, so that the others cover its lower part
        "phases": phases,
        "peak": (moments.index(profile.peak) + 0.5) * column,
    }
