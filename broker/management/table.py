"""How a module declares its routes, and the questions that they put to other nodes."""

from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple, TypeVar, get_type_hints

from leveret.broker.management.call import Call, Tag
from leveret.broker.management.context import Context, Question

Q = TypeVar("Q")
A = TypeVar("A")

# Returns a value to send as JSON, None for 204, or a response. Refuses by raising BrokerError.
Handler = Callable[[Call], Awaitable[object]]


class Route(NamedTuple):
    method: str
    path: str
    tag: Tag
    handler: Handler
    needs_majority: bool


class Routes:
    def __init__(self) -> None:
        self.routes: list[Route] = []
        self.questions: list[Question[Any, Any]] = []

    def __call__(
        self, method: str, *paths: str, tag: Tag, needs_majority: bool | None = None
    ) -> Callable[[Handler], Handler]:
        """Unless told otherwise, anything but a GET is refused at once on a node that is cut off."""

        def declare(handler: Handler) -> Handler:
            waits = method != "GET" if needs_majority is None else needs_majority
            self.routes += [Route(method, path, tag, handler, waits) for path in paths]
            return handler

        return declare

    def question(self, answer: Callable[[Context, Q], Awaitable[A]]) -> Question[Q, A]:
        """Declares what `Context.ask` can ask. The function's name is the topic, and its annotations the format."""
        _, query_type, answer_type = get_type_hints(answer).values()
        self.questions.append(Question(answer.__name__, answer, query_type, answer_type))
        return self.questions[-1]
