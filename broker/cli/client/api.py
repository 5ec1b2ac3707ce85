"""The HTTP API of one node."""

import io
import json
import re
from base64 import b64encode
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Final
from urllib.parse import quote, unquote, urlencode

import urllib3
from urllib3.exceptions import ConnectTimeoutError, HTTPError, SSLError

from leveret.broker.cli.client.failures import Exit, Failure

CONNECT_SECONDS: Final = 5
ANSWER_SECONDS: Final = 60  # A node gives up on its own slowest work, a search, after 30.
STREAM_SECONDS: Final = 120  # For the next bytes.
_EXITS: Final = {401: Exit.DENIED, 403: Exit.DENIED, 404: Exit.NOT_FOUND} | dict.fromkeys(
    (502, 503, 504), Exit.UNAVAILABLE
)


def path(*names: str) -> str:
    if "" in names:  # It would turn the path into that of something else.
        raise Failure("a name may not be empty", Exit.USAGE)
    return "/".join(quote(name, safe="", errors="surrogateescape") for name in names)


class Address:
    def __init__(self, url: str) -> None:
        try:
            parsed = urllib3.util.parse_url(url if "://" in url else f"http://{url}")
        except HTTPError:
            parsed = urllib3.util.Url()
        if parsed.scheme not in ("http", "https") or not parsed.host:
            raise Failure("the URL must be that of a node's HTTP port, such as http://127.0.0.1:15672", Exit.USAGE)
        if "@" in f"{parsed.path}{parsed.query}{parsed.fragment}":  # Part of the password was taken for the host.
            raise Failure("in a URL, write a password's / as %2F, ? as %3F and # as %23", Exit.USAGE)
        self.origin = f"{parsed.scheme}://{parsed.netloc}"  # Without the login, so that it can be shown.
        self.prefix = (parsed.path or "").rstrip("/")
        self.user, _, self.password = map(unquote, (parsed.auth or "").partition(":"))


def basic(user: str, password: str) -> str:
    return "Basic " + b64encode(f"{user}:{password}".encode(errors="surrogateescape")).decode()


def bearer(token: str) -> str:
    if not re.fullmatch(r"[\w.~+/=-]+", token.strip(), re.ASCII):
        raise Failure("that is not a token: give the value of access_token alone", Exit.USAGE)
    return f"Bearer {token.strip()}"


class Api:
    def __init__(
        self, address: Address, authorization: str, tls_files: Mapping[str, str], seconds: float | None = None
    ) -> None:
        """`seconds` replaces each request's own time limit."""
        if tls_files and not address.origin.startswith("https:"):
            raise Failure("--ca-file and --cert-file need an https:// URL; nothing was sent", Exit.USAGE)
        self._address, self._tls_files, self._seconds = address, tls_files, seconds
        self._headers = {"Authorization": authorization, "Content-Type": "application/json", "User-Agent": "leveret"}
        self._pool = urllib3.connection_from_url(
            address.origin,
            retries=False,  # A publish that was sent twice would arrive twice.
            **tls_files,
        )

    def at(self, address: Address) -> "Api":
        """The same login, at another node."""
        return Api(address, self._headers["Authorization"], self._tls_files, self._seconds)

    def close(self) -> None:
        self._pool.close()

    def get(self, target: str, **query: object) -> Any:
        return self.request("GET", target, query=query)

    def put(self, target: str, body: object = None) -> Any:
        return self.request("PUT", target, body)

    def post(self, target: str, body: object = None) -> Any:
        return self.request("POST", target, body)

    def delete(self, target: str, **query: object) -> Any:
        return self.request("DELETE", target, query=query)

    def request(
        self,
        method: str,
        target: str,
        body: object = None,
        query: Mapping[str, object] = {},
        headers: Mapping[str, str] = {},
        seconds: float | None = ANSWER_SECONDS,
    ) -> Any:
        """Leaves out parameters that are None. A body that is not bytes goes as JSON."""
        with self._failures(method):
            return self._parse(self._send(method, target, body, query, headers, seconds))

    @contextmanager
    def stream(
        self, method: str, target: str, body: object = None, query: Mapping[str, object] = {}
    ) -> Iterator[Callable[[int], bytes]]:
        """Gives a function that reads so many bytes of a long answer, or what is left of it."""
        with self._failures("GET"), self._send(method, target, body, query, {}, STREAM_SECONDS) as response:
            if response.status >= 300:
                self._parse(response)
            response.auto_close = False
            yield io.BufferedReader(response).read

    def _send(
        self,
        method: str,
        target: str,
        body: object,
        query: Mapping[str, object],
        headers: Mapping[str, str],
        seconds: float | None,
    ) -> urllib3.HTTPResponse:
        url = f"{self._address.prefix}/api/{target}"
        if given := {
            name: json.dumps(each) if isinstance(each, bool) else each for name, each in present(query).items()
        }:
            url += "?" + urlencode(given, errors="surrogateescape")
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        timeout = urllib3.Timeout(connect=CONNECT_SECONDS, read=self._seconds or seconds)
        response = self._pool.urlopen(
            method, url, data, {**self._headers, **headers}, redirect=False, timeout=timeout, preload_content=False
        )
        assert isinstance(response, urllib3.HTTPResponse)
        return response

    @contextmanager
    def _failures(self, method: str) -> Iterator[None]:
        origin = self._address.origin
        try:
            yield
        except SSLError as error:
            raise Failure(f"no TLS with {origin}: {error}. Check --url and --ca-file", Exit.UNAVAILABLE) from None
        except ConnectTimeoutError as error:  # A refused connection is one too.
            message = f"cannot reach {origin}: {error.__cause__}. Is the node running? --url or LEVERET_URL names it"
            raise Failure(message, Exit.UNAVAILABLE) from None
        except HTTPError as error:
            doubt = "" if method == "GET" else "; the request may have taken effect"
            raise Failure(f"no answer from {origin} ({error.args[-1]}){doubt}", Exit.UNAVAILABLE) from None

    def _parse(self, response: urllib3.HTTPResponse) -> Any:
        origin, code = self._address.origin, _EXITS.get(response.status, Exit.FAILED)
        try:
            answer = json.loads(response.data or b"null")
            if response.status >= 300:
                raise Failure(str(answer["reason"]), code)
        except (ValueError, TypeError, KeyError):
            raise Failure(f"{origin} answered {response.status}, and not as a Leveret node does", code) from None
        return answer


def present(values: Mapping[str, object]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}
