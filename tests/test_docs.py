"""Every relative link in the project's pages leads to a file, and to a heading where it names one."""

import re
from functools import cache
from urllib.parse import unquote, urlsplit

from markdown_it import MarkdownIt

from tests.support.samples import ROOT

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("data/*.md")]
MARKDOWN = MarkdownIt().enable("table")


@cache
def anchors(page):
    """Return the anchors that GitHub gives the page's headings."""
    tokens = MARKDOWN.parse(page.read_text())
    titles = (tokens[n + 1].children for n, token in enumerate(tokens) if token.type == "heading_open")
    texts = ("".join(part.content for part in title) for title in titles)
    return {re.sub(r"[^\w\- ]", "", text.lower()).replace(" ", "-") for text in texts}


def broken_links(page):
    inline = (part for token in MARKDOWN.parse(page.read_text()) for part in token.children or ())
    for link in filter(None, (part.attrGet("href") or part.attrGet("src") for part in inline)):
        url = urlsplit(link)
        target = page.parent / unquote(url.path) if url.path else page
        if not url.scheme and not (target.exists() and (not url.fragment or url.fragment in anchors(target))):
            yield link


def test_every_link_resolves():
    assert ROOT / "docs" / "results.md" in PAGES
    assert [f"{page.relative_to(ROOT)}: {link}" for page in PAGES for link in broken_links(page)] == []


def test_a_missing_file_or_heading_is_found(tmp_path):
    (tmp_path / "other.md").write_text("## vLLM's `plan`\n```sh\n# a comment\n```\n")
    page = tmp_path / "page.md"
    page.write_text(
        "# Top\n[a](#top) [b](other.md#vllms-plan) [c](https://example.com/x) `[d](code.md)`\n"
        "[e](#bottom) ![f](gone.png)\n\n| g |\n|---|\n| [g](other.md#a-comment) |\n"
    )
    assert list(broken_links(page)) == ["#bottom", "gone.png", "other.md#a-comment"]
