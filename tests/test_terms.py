"""What is installed with the package must leave its owner, and its users, free to choose their terms."""

import email
import re
import tomllib
from importlib import metadata

import pytest

from tests.helpers import ROOT

# Locked for other platforms, or silent in their metadata. Read a package's licence before adding it here.
UNSTATED = {"appnope", "cffi", "colorama", "httpx2-jsfetch", "namex", "pycparser", "tokenizers"}


def stated_terms(fields):
    classifiers = [line.split(" :: ")[-1] for line in fields.get_all("Classifier", []) if line.startswith("License")]
    heading = " ".join(fields.get("License", "").split())[:200]  # the rest may be about bundled libraries
    return list(filter(None, [*fields.get("License-Expression", "").split(" AND "), heading, *classifiers]))


def is_gpl(terms):
    gpl = re.compile(r"(?<!L)GPL|GNU (Affero )?General Public", re.IGNORECASE)
    return any(all(map(gpl.search, term.split(" OR "))) for term in terms)


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        ("License: GPL V3.0", True),
        ("License: GNU GENERAL PUBLIC LICENSE\n  Version 3", True),
        ("Classifier: License :: OSI Approved :: GNU Affero General Public License v3", True),
        ("License-Expression: MIT AND GPL-2.0-or-later", True),
        ("License-Expression: LGPL-2.1-only AND (BSD-3-Clause OR GPL-2.0-only)", False),
    ],
)
def test_the_gpl_is_recognised(header, expected):
    assert is_gpl(stated_terms(email.message_from_string(header))) == expected


def test_no_locked_package_is_under_the_gpl():
    pytest.importorskip("keras_hub", reason="needs all of the lock to be installed")
    locked = set(re.findall(r"^([\w.-]+)==", (ROOT / "requirements.lock").read_text(), re.MULTILINE))
    terms = {name: stated_terms(each.metadata) for name in locked for each in metadata.distributions(name=name)}
    assert not [name for name in terms if is_gpl(terms[name])]
    assert {name for name in locked if not terms.get(name)} <= UNSTATED


def test_the_manual_lists_every_dependency():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [line for name, lines in project["optional-dependencies"].items() if name != "dev" for line in lines]
    names = {re.match(r"[\w.-]+", line)[0] for line in project["dependencies"] + extras}
    assert names <= set(re.findall(r"`(.+?)`", (ROOT / "docs" / "terms.md").read_text("utf-8")))
