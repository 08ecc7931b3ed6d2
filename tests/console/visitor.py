"""A browser without a script engine: it keeps cookies, and sends the forms that a page really has."""

from dataclasses import dataclass
from functools import cached_property
from urllib.parse import urljoin

import lxml.html


@dataclass
class Seen:
    status: int
    path: str
    html: str
    headers: dict

    @cached_property
    def tree(self):
        """With every address as a path from the root."""
        tree = lxml.html.fromstring(self.html)
        tree.rewrite_links(lambda link: link if link.startswith("#") else urljoin(self.path, link))
        for area in tree.iter("textarea"):
            # A browser drops the line break that opens one.
            area.text = (area.text or "").removeprefix("\n")
        return tree

    @property
    def location(self):
        return urljoin(self.path, self.headers["Location"])

    @property
    def notice(self):
        return " ".join(self.tree.xpath("//*[@role='status']//text()"))

    @property
    def tone(self):
        return self.tree.xpath("//*[@role='status']/@class")[0].split()[-1]

    @property
    def errors(self):
        """By field, what stands beside it."""
        marked = self.tree.xpath("//*[@aria-invalid]")
        return {each.name: each.getparent().findtext("strong") for each in marked}

    @property
    def text(self):
        return " ".join(" ".join(self.tree.find(".//main").itertext()).split())

    @property
    def problem(self):
        return " ".join(self.tree.xpath("//*[@role='alert']//text()"))

    def form(self, verb, id=None):
        forms = [each for each in self.tree.forms if verb is None or each.fields.get("do") == verb]
        found = [each for each in forms if id is None or each.fields.get("id") == id]
        assert found, f"{self.path} has no form to {verb}: {self.text}"
        return found[0]


class Visitor:
    def __init__(self, http, url, **options):
        self._http, self.url, self._options = http, url, options
        self.cookies, self.set_cookies = {}, []

    async def request(self, method, path, headers=None, follow=True, **options):
        cookie = {"Cookie": "; ".join(f"{name}={value}" for name, value in self.cookies.items())}
        options |= self._options | {"headers": cookie | (headers or {}), "allow_redirects": False}
        async with self._http.request(method, self.url + path, **options) as response:
            self.cookies |= {name: each.coded_value for name, each in response.cookies.items()}
            self.set_cookies += response.headers.getall("Set-Cookie", [])
            seen = Seen(response.status, path, await response.text(), response.headers)
        if follow and seen.status == 303:
            return await self.request("GET", seen.location, headers)
        if follow and seen.status == 307:
            return await self.request(method, seen.location, headers, data=options["data"])
        return seen

    async def open(self, path, **query):
        return await self.request("GET", f"/console/{path}", params=query)

    async def submit(self, page, verb, id=None, /, **typed):
        form = page.form(verb, id)
        assert set(typed) <= set(form.xpath(".//@name")), f"The form to {verb} lacks one of {list(typed)}."
        return await self.request("POST", form.action, data=dict(form.form_values()) | typed)

    async def do(self, path, verb, id=None, /, **typed):
        """Opens a page and sends one of its forms, which must be accepted."""
        after = await self.submit(await self.open(path), verb, id, **typed)
        assert after.status == 200, after.problem
        return after

    async def sign_in(self, token):
        return await self.submit(await self.open("sign-in"), None, token=token)

    async def follow_link(self, link):
        return await self.submit(await self.request("GET", link.removeprefix(self.url)), None)

    async def is_signed_in(self):
        return (await self.request("GET", "/console/tenants", follow=False)).status == 200


async def signed_in(shop, token=None):
    visitor = Visitor(shop.http, shop.gateway.admin_url)
    assert (await visitor.sign_in(token or shop.gateway.admin_token)).status == 200
    return visitor
