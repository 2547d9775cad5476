"""`check_site.py SITE` checks that the built manual is whole, and loads from no other host."""

import re
import sys
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import unquote, urlsplit


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.ids, self.links, self.resources = {""}, [], []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        for name, value in attributes:
            if name == "id":
                self.ids.add(value)
            elif name in ("href", "src"):
                (self.links if tag == "a" else self.resources).append(urlsplit(value))


site = Path(sys.argv[1]).resolve()
pages = {path: Page(path) for path in site.rglob("*.html")}
assert {site / "index.html", site / "search.html"} <= pages.keys()

faults = []
for path, page in pages.items():
    faults += [f"{path} loads {url.geturl()}" for url in page.resources if url.netloc]
    for url in page.links + page.resources:
        if not (url.scheme or url.netloc):
            target = (path.parent / unquote(url.path)).resolve() if url.path else path
            has_anchor = target not in pages or unquote(url.fragment) in pages[target].ids
            if not (target.exists() and has_anchor):
                faults.append(f"{path} links to {url.geturl()}, which is not there")
for path in site.rglob("*.css"):
    if re.search(r"(url\(|@import\s)\s*[\"']?(https?:)?//", path.read_text(encoding="utf-8")):
        faults.append(f"{path} loads from another host")
assert not faults, "\n".join(faults)
print(f"{len(pages)} pages are in {sys.argv[1]}. Open {Path(sys.argv[1], 'index.html')}")
