"""Writes api.md from the signatures and docstrings: python docs/make_api.py"""

import inspect
import re
from pathlib import Path

import batchloom as bl
import batchloom.torch

PAGE = Path(__file__).with_name("api.md")
SECTIONS = {
    "Datasets": ["Dataset", "ArrayDataset", "ImageFolderDataset", "Spec"],
    "Loading": ["DataLoader", "Stats", "Failure", "Origin", "StallWarning", "DataIter", "DataBatch"],
    "Padding and collation": ["Pad", "AsList", "Ragged", "Collator", "collate", "pad_sequence"],
    "Samplers": ["SequentialSampler", "RandomSampler", "BatchSampler"],
    "Files": [name for name in bl.__all__ if name.startswith("read")],
}
HEAD = "# API reference\n\nEvery public name. `python docs/make_api.py` writes this page from the source."


def parameters(function):
    signature = inspect.signature(function)
    bare = [each.replace(annotation=each.empty) for each in signature.parameters.values() if each.name != "self"]
    return str(inspect.Signature(bare))


def prose(value):
    return re.sub(r"^>>> .*(\n.+)*", r"```pycon\n\g<0>\n```", inspect.getdoc(value) or "", flags=re.MULTILINE)


def entry(name, value):
    if not callable(value):
        return f"### {name}\n\n{value:,}"
    takes_arguments = inspect.isfunction(value) or any(map(inspect.isfunction, (value.__init__, value.__new__)))
    parts = [f"### {name}", f"`{name}{parameters(value)}`" if takes_arguments else "", prose(value)]
    members = []
    for key, member in vars(value).items() if inspect.isclass(value) and not name.startswith("vision") else ():
        member = getattr(value, key) if isinstance(member, staticmethod) else member
        described = inspect.isfunction(member) or hasattr(member, "fget") or hasattr(member, "func")
        if described and member.__doc__ and not key.startswith("_"):
            call = parameters(member) if inspect.isfunction(member) else ""
            members.append(f"- `{key}{call}`: {' '.join(member.__doc__.partition('>>>')[0].split())}")
    return "\n\n".join(filter(None, [*parts, "\n".join(members)]))


def page():
    assert {name for names in SECTIONS.values() for name in names} == set(bl.__all__) - {"vision"}
    parts = [HEAD]
    for title, names in SECTIONS.items():
        parts += [f"## {title}", *(entry(name, getattr(bl, name)) for name in names)]
    parts += ["## Image operations", *(entry(f"vision.{name}", getattr(bl.vision, name)) for name in bl.vision.__all__)]
    parts += ["## The drop-in for torch", entry("torch.DataLoader", batchloom.torch.DataLoader)]
    parts.append(entry("torch.prepare", batchloom.torch.prepare))
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
