"""Check a web page, a JSON reply or a sitemap."""

import json
import ssl
import zlib
from collections.abc import Mapping
from functools import cache
from typing import Any
from urllib.parse import unquote, urljoin, urlsplit
from xml.etree import ElementTree

from msgspec import Struct

from headway.config import schema
from headway.config.checks import HttpCheck, SitemapCheck
from headway.outcomes.context import CannotTellError, CheckContext, CheckReport, failed, passed, unicode_forms

MAX_BODY = 64 << 20
MAX_REDIRECTS = 5
MAX_SITEMAPS = 50
ABSENT = object()

_REDIRECTS = (301, 302, 303, 307, 308)
_ACCESS_DENIED = (401, 403, 407, 429)
_THIS_HOST = ("localhost", "127.0.0.1", "::1")


class Page(Struct, frozen=True):
    status: int
    body: bytes
    charset: str
    redirects_to: str | None

    @property
    def is_ok(self) -> bool:
        return 200 <= self.status < 300

    @property
    def text(self) -> str:
        return self.body.decode(self.charset, errors="replace")


def expanded(text: str) -> str:
    """Expand each `${NAME}` only when the check runs, so that no stored definition holds a secret."""
    try:
        return schema.expanded(text)
    except ValueError as error:
        raise CannotTellError(str(error)) from None


def fetch(
    url: str, headers: Mapping[str, str], context: CheckContext, *, anywhere_on_host: bool, follow: bool = True
) -> Page:
    """Get a page. A login page also answers 200, so only a check of the content should set `anywhere_on_host`."""
    first = url
    for _ in range(MAX_REDIRECTS + 1):
        page = _get(url, headers, context)
        if not (follow and page.redirects_to):
            return page
        url = page.redirects_to
        if not _same_server(first, url):
            raise CannotTellError("it redirects to another server")
        if not anywhere_on_host and _page_of(url) != _page_of(first):
            raise CannotTellError("it redirects to another page; name that page, or say what it `contains`")
    raise CannotTellError("it redirects too many times")


def _page_of(url: str) -> tuple[str, str]:
    parts = urlsplit(url)
    return unquote(parts.path).rstrip("/"), unquote(parts.query)


def _same_server(url: str, other: str) -> bool:
    one, two = urlsplit(url), urlsplit(other)
    same_host = (one.hostname or "").removeprefix("www.") == (two.hostname or "").removeprefix("www.")
    return same_host and one.port == two.port and two.scheme in (one.scheme, "https")


@cache
def _ssl_context() -> ssl.SSLContext:
    """Return a shared context, since loading the certificates costs more than most requests."""
    import httpx

    return httpx.create_ssl_context()


def _get(url: str, headers: Mapping[str, str], context: CheckContext) -> Page:
    # Imported late: most wrapped commands have no check that needs it.
    import httpx

    sent = httpx.Headers({"user-agent": "headway", "cache-control": "no-cache"})
    sent.update({name: expanded(value) for name, value in headers.items()})
    try:
        with httpx.stream(
            "GET",
            url,
            headers=sent,
            timeout=context.time_left(),
            verify=_ssl_context(),
            # To a proxy, `localhost` is another host.
            trust_env=urlsplit(url).hostname not in _THIS_HOST,
        ) as reply:
            body = bytearray()
            for chunk in reply.iter_bytes():
                context.time_left()
                body += chunk
                if len(body) > MAX_BODY:
                    raise CannotTellError(f"the answer is over {MAX_BODY >> 20} MB")
    except httpx.TimeoutException:
        raise TimeoutError from None
    except httpx.ConnectError:
        raise CannotTellError("no connection could be made to the server") from None
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise CannotTellError(f"the request failed with {type(error).__name__}") from None
    location = reply.headers.get("location") if reply.status_code in _REDIRECTS else None
    return Page(reply.status_code, bytes(body), reply.encoding or "utf-8", location and urljoin(url, location))


def check_http(check: HttpCheck, context: CheckContext) -> CheckReport:
    checks_content, expects_redirect = bool(check.contains or check.json), any(s in _REDIRECTS for s in check.status)
    page = fetch(
        expanded(check.url), check.headers, context, anywhere_on_host=checks_content, follow=not expects_redirect
    )
    if not (page.status in check.status if check.status else page.is_ok):
        if page.status in _ACCESS_DENIED:
            raise CannotTellError(f"the server did not let Headway look (status {page.status})")
        return failed("status", f"the server answered with status {page.status}")
    text = page.text.replace("\r\n", "\n") if check.contains else ""
    if not all(any(form in text for form in unicode_forms(expected)) for expected in check.contains):
        return failed("wrong_content", "the page lacks the expected text")
    if check.json and (document := parsed(page)) is ABSENT:
        return failed("wrong_content", "the answer is not JSON")
    if check.json and not _matches(document, check.json):
        return failed("wrong_content", "the answer lacks the expected JSON value")
    content = " and the expected content" if checks_content else ""
    return passed(f"the server answered with status {page.status}{content}")


def parsed(page: Page) -> Any:
    try:
        return json.loads(page.body)
    except ValueError:
        return ABSENT


def value_at(document: Any, path: str) -> Any:
    """Return the value at a path such as `items.0.name`, or ABSENT."""
    if isinstance(document, dict) and path in document:
        return document[path]
    key, dot, rest = path.partition(".")
    if isinstance(document, list) and key.isdecimal() and int(key) < len(document):
        inner = document[int(key)]
    elif isinstance(document, dict) and key in document:
        inner = document[key]
    else:
        return ABSENT
    return value_at(inner, rest) if dot else inner


def _matches(found: Any, expected: Any) -> bool:
    if isinstance(expected, dict) and expected:
        return all(_matches(value_at(found, path), value) for path, value in expected.items())
    if isinstance(expected, list):
        return isinstance(found, list) and len(found) == len(expected) and all(map(_matches, found, expected))
    # In Python, True == 1.
    return bool(found == expected) and isinstance(found, bool) == isinstance(expected, bool)


def check_sitemap(check: SitemapCheck, context: CheckContext) -> CheckReport:
    first, wanted = expanded(check.url), _normalized_url(expanded(check.lists))
    sitemaps, doubt = [first], None
    for count, url in enumerate(sitemaps):
        if count == MAX_SITEMAPS:
            raise CannotTellError(f"the index lists more than {MAX_SITEMAPS} sitemaps")
        try:
            if not _same_server(first, url):
                raise CannotTellError("the index lists a sitemap on another server")
            root = _sitemap(url, check.headers, context)
        except CannotTellError as cause:
            doubt = cause
            continue
        if any(_normalized_url(place.text or "") == wanted for place in root.iterfind("{*}url/{*}loc")):
            return passed("the sitemap lists the page")
        listed = dict.fromkeys((place.text or "").strip() for place in root.iterfind("{*}sitemap/{*}loc"))
        sitemaps += [each for each in listed if each not in sitemaps][:MAX_SITEMAPS]
    if doubt:
        raise doubt
    return failed("missing", "the sitemap does not list the page")


def _sitemap(url: str, headers: Mapping[str, str], context: CheckContext) -> ElementTree.Element:
    page = fetch(url, headers, context, anywhere_on_host=True)
    if not page.is_ok:
        raise CannotTellError(f"the sitemap could not be fetched (status {page.status})")
    is_gzip = page.body.startswith(b"\x1f\x8b")
    body = zlib.decompressobj(wbits=31).decompress(page.body, MAX_BODY) if is_gzip else page.body
    try:
        root = ElementTree.fromstring(body.strip())
    except ElementTree.ParseError:
        raise CannotTellError("the sitemap is not well-formed XML") from None
    if root.tag.rpartition("}")[2] not in ("urlset", "sitemapindex"):
        raise CannotTellError("the answer is not a sitemap")
    return root


def _normalized_url(url: str) -> str:
    return unquote(url.strip()).rstrip("/")
