"""The API reference, from the docstrings: python docs/make_api.py > docs/api.md"""

import inspect
from functools import cached_property

import ppl_crosscat as cc

SECTIONS = {
    "data": "Data",
    "language": "Writing hypotheses",
    "models": "Built-in hypotheses",
    "analysis.questions": "Questions to a fit",
    "analysis": "Fitting, comparing and checking",
    "report": "Text, pictures and reports",
    "inference": "Moves and kernels",
    "errors": "Errors and warnings",
}
INTRODUCTION = """# API

Every name in `import ppl_crosscat as cc`, with the first paragraph of its docstring.
`help(cc.NAME)` has the rest. `cc.DEFAULT_MOVES` and `cc.BLOCKED_MOVES` are the
[moves](architecture.md#moves) of the two samplers. `docs/make_api.py` writes this page."""


def call(name, thing):
    """Results are never made by hand, so their fields are listed as members instead."""
    if inspect.isclass(thing) and ("__init__" not in vars(thing) or "analysis" in thing.__module__):
        return name
    signature = inspect.signature(thing)
    plain = [
        x.replace(annotation=x.empty) for x in signature.parameters.values() if x.name != "self"
    ]
    return f"{name}{inspect.Signature(plain)}".replace("<factory>", "...")


def members(kind):
    methods = {
        name if isinstance(x, property | cached_property) else f"{name}()"
        for name, x in vars(kind).items()
        if inspect.isfunction(x) or isinstance(x, property | cached_property)
    }
    names = [*vars(kind).get("__annotations__", ()), *sorted(methods)]
    return ", ".join(f"`{name}`" for name in names if not name.startswith("_"))


def entry(name, thing):
    text = " ".join((thing.__doc__ or "").split("\n\n")[0].split())
    text = "" if text.startswith(f"{name}(") else text  # made up by dataclass
    listed = members(thing) if inspect.isclass(thing) else ""
    return f"- `{call(name, thing)}`  \n  {text} {f'Has {listed}.' * bool(listed)}".rstrip()


def page():
    entries = {title: [] for title in SECTIONS.values()}
    for name in sorted(cc.__all__, key=str.lower):
        if callable(thing := getattr(cc, name)):
            home = next(x for x in SECTIONS if thing.__module__.startswith(f"ppl_crosscat.{x}"))
            entries[SECTIONS[home]].append(entry(name, thing))
    sections = (f"## {title}\n\n" + "\n".join(lines) for title, lines in entries.items())
    return "\n\n".join([INTRODUCTION, *sections])


if __name__ == "__main__":
    print(page())
