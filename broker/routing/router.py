"""One vhost's exchanges and bindings, and the way of a message through them."""

from collections.abc import Collection, Sequence

from leveret.broker.routing.exchange import Binding, Exchange, delay_of


class Router:
    """Knows queues by name only. Its caller has checked that a binding is valid and that both ends exist."""

    def __init__(self) -> None:
        self.exchanges: dict[str, Exchange] = {}
        self._inbound: dict[tuple[str, bool], dict[Binding, None]] = {}
        self._hidden_queues: set[str] = set()
        self._reads_properties: dict[str, bool] = {}

    def route(self, exchange: str, keys: Sequence[str], properties: bytes, released: bool = False) -> Collection[str]:
        """The queues that get a message, each once. `keys` is its routing key, then any from CC and BCC.

        The default exchange gives the keys themselves, and a missing exchange gives nothing. A message that is
        `released` has served its delay, and no exchange holds it again. A tap comes last.
        """
        if not exchange:
            if len(keys) == 1:
                return () if keys[0] in self._hidden_queues else (keys[0],)
            return dict.fromkeys(key for key in keys if key not in self._hidden_queues)
        source = self.exchanges.get(exchange)
        if source is None:
            return ()
        if len(keys) == 1 and not source.onward and source.holding_queue is None:
            queues = source.matcher.match(keys[0], properties)
            if queues or source.alternate is None:
                # With nothing onward, all are names of queues.
                return queues if source.tap is None else (*queues, source.tap)  # type: ignore[return-value, arg-type]
        return self._walk(source, keys, properties, released)

    def _walk(self, source: Exchange, keys: Sequence[str], properties: bytes, released: bool) -> Collection[str]:
        queues: dict[str, None] = {}
        visited = {source}
        pending = [source]
        for exchange in pending:
            if exchange.holding_queue is not None and not released and delay_of(properties):
                queues[exchange.holding_queue] = None
                continue
            matcher = exchange.matcher
            found: Collection[str | Exchange]
            if len(keys) > 1 and matcher.tries_every_key:
                found = {each: None for key in dict.fromkeys(keys) for each in matcher.match(key, properties)}
            else:
                found = matcher.match(keys[0], properties)
            if not found and exchange.alternate in self.exchanges:
                found = (self.exchanges[exchange.alternate],)
            for destination in found:
                if isinstance(destination, str):
                    queues[destination] = None
                elif destination not in visited:
                    visited.add(destination)
                    pending.append(destination)
        for exchange in pending:
            if exchange.tap is not None:
                queues[exchange.tap] = None
        return queues

    def reads_properties(self, exchange: str) -> bool:
        """Whether two messages with the same keys may go different ways from this exchange."""
        reads = self._reads_properties.get(exchange)
        if reads is None:
            if exchange not in self.exchanges:
                return False
            reads = self._reads_properties[exchange] = self._reaches_a_reader(self.exchanges[exchange])
        return reads

    def _reaches_a_reader(self, source: Exchange) -> bool:
        visited = {source.name}
        pending = [source]
        for exchange in pending:
            if exchange.matcher.reads_properties or exchange.holding_queue is not None:
                return True
            for name in (exchange.alternate, *(binding.destination for binding in exchange.onward)):
                if name in self.exchanges and name not in visited:
                    visited.add(name)
                    pending.append(self.exchanges[name])
        return False

    def add_exchange(self, exchange: Exchange) -> None:
        assert exchange.name not in self.exchanges, "added an exchange twice"
        self.exchanges[exchange.name] = exchange
        if exchange.holding_queue is not None:
            self._hidden_queues.add(exchange.holding_queue)
        self._reads_properties.clear()

    def tap(self, exchange: str, queue: str) -> None:
        self.exchanges[exchange].tap = queue
        self._hidden_queues.add(queue)

    def set_alternate(self, exchange: str, alternate: str | None) -> None:
        self.exchanges[exchange].alternate = alternate
        self._reads_properties.clear()

    def remove_exchange(self, name: str) -> list[Binding]:
        """Removes it with its bindings, and returns those that led to it."""
        exchange = self.exchanges[name]
        for binding in list(exchange.bindings):
            self.unbind(binding)
        inbound = self.unbind_destination(name, to_exchange=True)
        del self.exchanges[name]
        if exchange.holding_queue is not None:
            self._hidden_queues.remove(exchange.holding_queue)
        self._reads_properties.clear()
        return inbound

    def bind(self, binding: Binding) -> None:
        source = self.exchanges[binding.source]
        assert binding not in source.bindings, "added a binding twice"
        source.bindings[binding] = None
        source.matcher.add(binding.key, binding.encoded_arguments, self._destination(binding))
        self._inbound.setdefault((binding.destination, binding.to_exchange), {})[binding] = None
        if binding.to_exchange:
            source.onward[binding] = None
            self._reads_properties.clear()

    def unbind(self, binding: Binding) -> None:
        source = self.exchanges[binding.source]
        del source.bindings[binding]
        source.matcher.remove(binding.key, binding.encoded_arguments, self._destination(binding))
        end = binding.destination, binding.to_exchange
        del self._inbound[end][binding]
        if not self._inbound[end]:
            del self._inbound[end]
        if binding.to_exchange:
            del source.onward[binding]
            self._reads_properties.clear()

    def unbind_destination(self, destination: str, to_exchange: bool = False) -> list[Binding]:
        """Removes and returns the bindings that lead to a queue or an exchange."""
        inbound = self.bindings_to(destination, to_exchange)
        for binding in inbound:
            self.unbind(binding)
        return inbound

    def bindings_to(self, destination: str, to_exchange: bool = False) -> list[Binding]:
        return list(self._inbound.get((destination, to_exchange), ()))

    def clear(self) -> None:
        self.exchanges.clear()
        self._inbound.clear()
        self._hidden_queues.clear()
        self._reads_properties.clear()

    def _destination(self, binding: Binding) -> str | Exchange:
        return self.exchanges[binding.destination] if binding.to_exchange else binding.destination
