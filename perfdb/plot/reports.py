"""A plan as one page for whoever signs the order. It has no script, and loads nothing."""

import re
from datetime import UTC, datetime
from functools import cache
from importlib.resources import files
from typing import Any

from jinja2 import Environment, StrictUndefined, Template
from markupsafe import Markup

from perfdb import __version__
from perfdb.core.plan_words import HOURS_A_MONTH, TERMS, evidence_of, latency_words, money, option_words
from perfdb.core.plans import Option, Plan, rounded

NOT_PROSE = re.compile(r"<(head|pre)>.*?</\1>", re.DOTALL)


def report_html(plan: Plan) -> str:
    """Returns ASCII, which reads the same whatever encoding it is saved in."""
    values: dict[str, Any] = {
        "plan": plan,
        "safer": next((each for each in plan.options[1:] if _has_room(each)), None),
        "warnings": _unsaid(plan),
        "version": __version__,
        "today": datetime.now(UTC).astimezone().date(),
        "hours_a_month": HOURS_A_MONTH,
    }
    text = Markup(NOT_PROSE.sub("", _template().render(values, terms={}))).striptags()
    used = {term: meaning for term, meaning in TERMS.items() if _is_used(term, text)}
    return _template().render(values, terms=used).encode("ascii", "xmlcharrefreplace").decode()


def _has_room(option: Option) -> bool:
    return not (option.doubt or any(each.is_at_risk for each in option.latencies))


def _unsaid(plan: Plan) -> list[str]:
    """Returns the warnings, but for those that the page has in the same words elsewhere."""
    if not plan.options:
        return [each for each in plan.warnings if each.casefold() not in plan.answer.casefold()]
    said = tuple(each.meaning.casefold().removesuffix(".") for each in evidence_of(plan.options[0]))
    return [each for each in plan.warnings if not each.casefold().endswith(said)]


def _is_used(term: str, text: str) -> bool:
    """A term may list several words, and a word may have a number or an s after it, as tp2 and tokens do."""
    return bool(re.search(rf"\b({term.replace(', ', '|')})(s|\d+)?\b", text))


def _sentence(text: str) -> Markup:
    """A warning that starts with a field's name keeps it in lower case. Backticks mark a command."""
    whole = (text[0].upper() + text[1:] if re.match(r"[a-z]+ ", text) else text).removesuffix(".") + "."
    parts = enumerate(re.split(r"`([^`]+)`", whole))
    return Markup().join(
        Markup("<code>{}</code>").format(part) if place % 2 else part for place, part in parts
    )


@cache
def _template() -> Template:
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {
        "rounded": rounded,
        "money": money,
        "sentence": _sentence,
        "words": option_words,
        "latency_words": latency_words,
    }
    return environment.from_string(files(__package__).joinpath("report.html").read_text(encoding="utf-8"))
