"""SQL filter expressions. As in SQL, what involves an absent value is unknown, here None, and selects nothing."""

import math
import operator
import re
from collections.abc import Callable
from typing import Any, Final

import re2

from leveret.broker.message.amqp10.sections import PROPERTY_NAMES
from leveret.broker.message.errors import BrokerError
from leveret.broker.protocols.amqp10.codec.errors import invalid_field
from leveret.broker.protocols.amqp10.filters.view import MessageView

CHARACTERS_MAX: Final = 4096
TOKENS_MAX: Final = 400  # Evaluation may recurse once for each.
PARENTHESES_MAX: Final = 32

Expression = Callable[[MessageView], object]

_TOKEN: Final = re.compile(
    r"""\s*(
        '(?:[^']|'')*' | "(?:[^"]|"")*"
      | 0x(?:[0-9A-Fa-f]{2})+ | [0-9]+(?:\.[0-9]+)?(?:[Ee][-+]?[0-9]+)?
      | (?:[a-z_]+\.)?(?:\[(?:[^][]|\[\[|]])+] | [^\W\d]\w*)
      | <> | != | <= | >= | [-+*/%=<>(),]
    )""",
    re.VERBOSE,
)
_KEYWORDS: Final = ("AND", "OR", "NOT", "IN", "IS", "NULL", "LIKE", "ESCAPE", "UTC", "EXISTS", "INF", "NAN")
_ORDERS: Final = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_ARITHMETIC: Final = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}
_EQUALITIES: Final = ("=", "<>", "!=")


def compile_sql(text: str, now_ms: Callable[[], int]) -> Callable[[MessageView], bool]:
    parser = _Parser(_tokens(text), now_ms)
    expression = parser.disjunction()
    parser.expect("")
    return lambda view: expression(view) is True


def _invalid(problem: str) -> BrokerError:
    return invalid_field(f"invalid SQL filter: {problem}")


def _tokens(text: str) -> list[str]:
    if len(text) > CHARACTERS_MAX:
        raise _invalid(f"it is longer than {CHARACTERS_MAX} characters")
    tokens, at, text = [], 0, text.rstrip()
    while at < len(text):
        found = _TOKEN.match(text, at)
        if found is None:
            raise _invalid(f"cannot read {text[at : at + 20].strip()!r}")
        tokens.append(found[1])
        at = found.end()
    if len(tokens) > TOKENS_MAX:
        raise _invalid(f"it has more than {TOKENS_MAX} tokens")
    return tokens


class _Parser:
    """A method for each level of precedence, the loosest first."""

    def __init__(self, tokens: list[str], now_ms: Callable[[], int]) -> None:
        self._tokens = ["", *reversed(tokens)]
        self._now_ms = now_ms
        self._depth = 0

    def _take(self, *wanted: str) -> str:
        return self._tokens.pop() if self._tokens[-1] in wanted else ""

    def expect(self, wanted: str) -> None:
        if self._tokens[-1] != wanted:
            raise self._unexpected()
        self._tokens.pop()

    def _unexpected(self) -> BrokerError:
        return _invalid(f"unexpected {self._tokens[-1][:20]!r}" if self._tokens[-1] else "it ends too soon")

    def disjunction(self) -> Expression:
        terms = [self._conjunction()]
        while self._take("OR"):
            terms.append(self._conjunction())
        return _junction(terms, True)

    def _conjunction(self) -> Expression:
        terms = [self._negation()]
        while self._take("AND"):
            terms.append(self._negation())
        return _junction(terms, False)

    def _negation(self) -> Expression:
        return _negated(self._negation()) if self._take("NOT") else self._predicate()

    def _predicate(self) -> Expression:
        left = self._sum()
        if sign := self._take(*_EQUALITIES, *_ORDERS):
            return _binary(_compare, sign, left, self._sum())
        if self._take("IS"):
            wants_value = bool(self._take("NOT"))
            self.expect("NULL")
            return lambda view: (left(view) is not None) == wants_value
        is_negated = self._take("NOT")
        if self._take("IN"):
            test = self._membership(left)
        elif self._take("LIKE"):
            test = _like(left, self._string(), self._string() if self._take("ESCAPE") else None)
        elif is_negated:
            raise self._unexpected()
        else:
            return left
        return _negated(test) if is_negated else test

    def _membership(self, left: Expression) -> Expression:
        self.expect("(")
        members = [self._sum()]
        while self._take(","):
            members.append(self._sum())
        self.expect(")")
        return lambda view: None if (v := left(view)) is None else any(are_equal(v, each(view)) for each in members)

    def _sum(self) -> Expression:
        left = self._product()
        while sign := self._take("+", "-"):
            left = _binary(_calculate, sign, left, self._product())
        return left

    def _product(self) -> Expression:
        left = self._operand()
        while sign := self._take("*", "/", "%"):
            left = _binary(_calculate, sign, left, self._operand())
        return left

    def _operand(self) -> Expression:
        if sign := self._take("+", "-"):
            return _binary(_calculate, sign, _constant(0), self._operand())
        if self._take("("):
            self._depth += 1
            if self._depth > PARENTHESES_MAX:
                raise _invalid(f"it is nested more than {PARENTHESES_MAX} levels deep")
            inner = self.disjunction()
            self._depth -= 1
            self.expect(")")
            return inner
        if self._take("UTC"):
            self.expect("(")
            self.expect(")")
            return lambda _: self._now_ms()
        token = self._tokens[-1]
        if token.startswith(("'", '"')):
            return _constant(self._string())
        if token in _KEYWORDS or not (token[:1].isalnum() or token.startswith(("_", "["))):
            raise self._unexpected()
        self._tokens.pop()
        if token in ("TRUE", "FALSE"):
            return _constant(token == "TRUE")
        if token.startswith("0x"):
            return _constant(bytes.fromhex(token[2:]))
        if token[0] in "0123456789":
            return _constant(int(token) if token.isdigit() else float(token))
        return _field(token)

    def _string(self) -> str:
        if not self._tokens[-1].startswith(("'", '"')):
            raise self._unexpected()
        token = self._tokens.pop()
        return token[1:-1].replace(token[0] * 2, token[0])


def _field(token: str) -> Expression:
    section, name = token.split(".", 1) if "." in token and token[0] != "[" else ("a", token)
    if name.startswith("["):
        name = name[1:-1].replace("[[", "[").replace("]]", "]")
    if section in ("a", "application_properties"):
        return lambda view: view.application_property(name)
    if section in ("h", "header") and name == "priority":
        return MessageView.priority
    if section in ("p", "properties") and name.replace("_", "-") in PROPERTY_NAMES:
        place = PROPERTY_NAMES.index(name.replace("_", "-"))
        return lambda view: view.property(place)
    raise _invalid(f"{token[:50]!r} cannot be filtered on")


def _constant(value: object) -> Expression:
    return lambda _: value


def _binary(apply: Callable[[str, Any, Any], object], sign: str, left: Expression, right: Expression) -> Expression:
    return lambda view: apply(sign, left(view), right(view))


def _negated(inner: Expression) -> Expression:
    return lambda view: not value if isinstance(value := inner(view), bool) else None


def _junction(terms: list[Expression], decisive: bool) -> Expression:
    def evaluate(view: MessageView) -> bool | None:
        result: bool | None = not decisive
        for term in terms:
            value = term(view)
            if value is decisive:
                return decisive
            if not isinstance(value, bool):
                result = None
        return result

    return terms[0] if len(terms) == 1 else evaluate


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _are_alike(left: object, right: object) -> bool:
    return (_is_number(left) and _is_number(right)) or (left is not None and type(left) is type(right))


def are_equal(left: object, right: object) -> bool:
    return _are_alike(left, right) and left == right


def _compare(sign: str, left: Any, right: Any) -> bool | None:
    if not _are_alike(left, right):
        return None
    if sign in _EQUALITIES:
        return bool(left == right) == (sign == "=")
    return None if isinstance(left, bool) else bool(_ORDERS[sign](left, right))


def _calculate(sign: str, left: Any, right: Any) -> object:
    if not (_is_number(left) and _is_number(right)):
        return None
    try:
        if sign == "%":  # With the sign of the dividend, and for integers only.
            are_integers = isinstance(left, int) and isinstance(right, int)
            return abs(left) % abs(right) * int(math.copysign(1, left)) if are_integers else None
        return _ARITHMETIC[sign](left, right)
    except ArithmeticError:
        return None


def _like(left: Expression, pattern: str, escape: str | None) -> Expression:
    """RE2 takes linear time, however many wildcards there are."""
    if escape is not None and len(escape) != 1:
        raise _invalid("ESCAPE takes one character")
    pieces, characters = [], iter(pattern)
    for character in characters:
        if character == escape:
            character = next(characters, character)
        elif character in "%_":
            pieces.append(".*" if character == "%" else ".")
            continue
        pieces.append(f"\\x{{{_encodable(character).encode('utf-32-be').hex()}}}")
    matches = re2.compile("(?s)" + "".join(pieces)).fullmatch
    return lambda view: matches(_encodable(value)) is not None if isinstance(value := left(view), str) else None


def _encodable(text: str) -> str:
    return text.encode("utf-8", "replace").decode()
