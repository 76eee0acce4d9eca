"""MkDocs hooks. Pages link as they do in the repository, so the site takes in the README and the files they name."""

import re
from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).parents[2]
OUTSIDE = re.compile(r"\]\(\.\./([^)]+)\)")


def listing(name):
    path = ROOT / name
    if path.is_dir():
        text = "".join(f"{each.name}\n" for each in sorted(path.iterdir()))
    else:
        text = path.read_text(encoding="utf-8")
    return f"# {name}\n\n````{path.suffix[1:]}\n{text}````\n"


def on_files(files, config):
    pages = "".join(page.content_string for page in files.documentation_pages())
    for name in sorted(set(OUTSIDE.findall(pages))):
        files.append(File.generated(config, f"source/{name}.md", content=listing(name)))
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    files.append(File.generated(config, "index.md", content=readme.replace("](docs/", "](")))
    return files


def on_page_markdown(markdown, **_):
    # A generator's marker next to a table would be read as a row.
    return OUTSIDE.sub(r"](source/\1.md)", re.sub(r"^<!--.*-->$", "", markdown, flags=re.MULTILINE))
