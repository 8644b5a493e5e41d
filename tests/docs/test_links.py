"""What the manual points at exists."""

import re

import pytest

from docs.manual import PAGES, ROOT, tokens

FOLDERS = "|".join(re.escape(folder.name) for folder in ROOT.glob("[!.]*") if folder.is_dir())
BUILT = ("build/", "dist/")


def inline(page, *types):
    return [child for token in tokens(page) for child in token.children or [] if child.type in types]


def links(page):
    return [each.attrs.get("href") or each.attrs["src"] for each in inline(page, "link_open", "image")]


def anchors(page):
    """As GitHub makes them of headings."""
    parsed = tokens(page)
    titles = [title for opening, title in zip(parsed, parsed[1:]) if opening.type == "heading_open"]
    texts = ["".join(child.content for child in title.children) for title in titles]
    return {re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in texts}


@pytest.mark.parametrize("page", PAGES)
def test_links_and_anchors_resolve(page):
    def resolves(link):
        path, _, anchor = link.partition("#")
        target = (ROOT / page).parent / path if path else ROOT / page
        return target.exists() and (not anchor or anchor in anchors(target))

    assert [link for link in links(page) if "://" not in link and not resolves(link)] == []


@pytest.mark.parametrize("page", PAGES)
def test_the_source_files_that_a_page_names_exist(page):
    words = [word for code in inline(page, "code_inline") for word in code.content.split()]
    paths = [word for word in words if re.match(f"({FOLDERS})/", word) and not word.startswith(BUILT)]
    assert [path for path in paths if not any(ROOT.glob(path))] == []


def test_the_readme_leads_to_every_page():
    assert set(PAGES) - set(links("README.md")) == {"README.md"}
