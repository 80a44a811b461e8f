"""The API reference, from the docstrings: python docs/make_api.py > docs/api.md"""

import inspect
from functools import cached_property

import ppl_crosscat as cc

RESULTS, SAMPLERS = "Fitting, comparing and checking", "Samplers and moves"
SECTIONS = {
    "data": "Data",
    "language": "Writing hypotheses",
    "generalization.learners": "Writing hypotheses",
    "models": "Built-in hypotheses",
    "tables.questions": "Questions to a fit",
    "workflow.adding": "Questions to a fit",
    "workflow": RESULTS,
    "report": "Text, pictures and reports",
    "runner.sampler.": SAMPLERS,
    "tables.collapsed": SAMPLERS,
    "tables.posterior": SAMPLERS,
    "errors": "Errors and warnings",
    "": RESULTS,
}
INTRODUCTION = """# API

Every name in `import ppl_crosscat as cc`, with the first paragraph of its docstring.
`help(cc.NAME)` has the rest. `cc.DEFAULT_MOVES` and `cc.BLOCKED_MOVES` are the
[moves](architecture.md#moves) of the two samplers. `docs/make_api.py` writes this page."""


def section(thing):
    module = f"{thing.__module__}."
    return next(SECTIONS[x] for x in SECTIONS if module.startswith(f"ppl_crosscat.{x}"))


def call(name, thing):
    """Results are never made by hand, so their fields are listed as members instead."""
    if inspect.isclass(thing) and ("__init__" not in vars(thing) or section(thing) == RESULTS):
        return name
    signature = inspect.signature(thing)
    plain = [
        x.replace(annotation=x.empty) for x in signature.parameters.values() if x.name != "self"
    ]
    return f"{name}{inspect.Signature(plain)}".replace("<factory>", "...")


def members(kind):
    """A fit's include those of its bases."""
    bases = kind.__mro__[::-1] if issubclass(kind, cc.Fit) else [kind]
    own = {name: x for base in bases for name, x in vars(base).items()}
    fields = {name: None for base in bases for name in vars(base).get("__annotations__", ())}
    methods = {
        name if isinstance(x, property | cached_property) else f"{name}()"
        for name, x in own.items()
        if inspect.isfunction(x) or isinstance(x, property | cached_property)
    }
    names = [*fields, *sorted(methods)]
    return ", ".join(f"`{name}`" for name in names if not name.startswith("_"))


def entry(name, thing):
    text = " ".join((thing.__doc__ or "").split("\n\n")[0].split())
    text = "" if text.startswith(f"{name}(") else text  # made up by dataclass
    listed = members(thing) if inspect.isclass(thing) else ""
    return f"- `{call(name, thing)}`  \n  {text} {f'Has {listed}.' if listed else ''}".rstrip()


def page():
    entries = {title: [] for title in SECTIONS.values()}
    for name in sorted(cc.__all__, key=str.lower):
        if callable(thing := getattr(cc, name)):
            entries[section(thing)].append(entry(name, thing))
    sections = (f"## {title}\n\n" + "\n".join(lines) for title, lines in entries.items())
    return "\n\n".join([INTRODUCTION, *sections])


if __name__ == "__main__":
    print(page())
