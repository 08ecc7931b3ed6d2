"""The shared mechanisms in Chromium: on two workers, behind nginx with TLS and a prefix."""

import asyncio
import re
import subprocess
from pathlib import Path

import pytest
import trustme
from playwright.async_api import expect

from agent_reach.console.pages import MENU
from tests.support.gateway import action, new_tenant
from tests.support.services import free_port, program
from tests.support.upstream import eventually

LOCATION = re.search(
    r"```nginx\n(.*?)```", (Path(__file__).parents[2] / "docs/reference/console.md").read_text(), re.S
)[1]
LIMIT = {"rate": 500, "action": "mail.*", "locked": True}


@pytest.fixture
async def shop(own_gateway, database_env, upstream, tmp_path):
    """With `console`, its address through the proxy."""
    nginx, port = program("nginx", "/usr/sbin"), free_port()
    gateway, both = own_gateway("--workers", "2", env=database_env), tmp_path / "both.pem"
    trustme.CA().issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(both)
    folders = "".join(f"{n}_temp_path {n};" for n in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    (tmp_path / "nginx.conf").write_text(
        f"daemon off; master_process off; pid nginx.pid; events {{}} http {{ access_log off; {folders}"
        "server {"
        f"listen 127.0.0.1:{port} ssl; ssl_certificate {both}; ssl_certificate_key {both};"
        f"{LOCATION.replace('http://127.0.0.1:8090', gateway.admin_url)} }} }}"
    )
    with subprocess.Popen([nginx, "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"]) as proxy:
        try:
            await eventually((tmp_path / "nginx.pid").exists)
            async with new_tenant(gateway, upstream) as tenant:
                tenant.console = f"https://127.0.0.1:{port}/reach/console/"
                yield tenant
        finally:
            proxy.terminate()


async def sign_in(page, shop):
    await page.get_by_label("Operator token").fill(shop.gateway.admin_token)
    await page.keyboard.press("Enter")
    await expect(page.get_by_label("Operator token")).to_have_count(0)


async def double_click(page, button, gap):
    """At one spot on the screen, whatever is there by the second click."""
    await button.click(trial=True)
    box = await button.bounding_box()
    spot = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    await page.mouse.move(*spot)
    # Not awaited in turn: a click that loads a page would hold back the second.
    first = asyncio.ensure_future(page.mouse.click(*spot))
    await asyncio.sleep(gap)
    await page.mouse.click(*spot)
    await first


async def approvals_are_not_given_unread(page, shop):
    await shop.register(action("refund", approval=True))
    held = [await shop.invoke("refund", {"amount": amount}) for amount in (5, 6, 7, 9000)]
    for gap in (0.15, 0.275, 0.4):
        await page.goto(f"{shop.console}approvals?tenant={shop.name}")
        await double_click(page, page.get_by_role("main").get_by_role("button", name="Approve").first, gap)
        await expect(page.get_by_role("status")).to_contain_text("refund")
    for reply in held[:3]:
        assert (await shop.task(reply.task_id, wait=30))["state"] == "SUCCEEDED"
    assert (await shop.task(held[3].task_id))["state"] == "AWAITING_APPROVAL"
    assert sorted(each.json["amount"] for each in shop.upstream.received) == [5, 6, 7]


async def a_new_apps_keys_are_shown(page, shop):
    await page.goto(f"{shop.console}apps?tenant={shop.name}")
    await page.get_by_text("Create an app").click()
    await page.locator("form[method=post] [name=name]").fill("twice")
    await double_click(page, page.get_by_role("button", name="Create app"), 0.02)
    await expect(page.locator("#api_key")).to_contain_text("ark_")
    await expect(page.get_by_role("alert")).to_have_count(0)
    key = re.search(r"ark_[\w-]+", await page.locator("#api_key").inner_text())[0]
    assert (await shop.request("GET", "/v1/tools", {"api_key": key}))[0] == 200


async def input_outlives_a_rival_and_a_sign_in(page, shop):
    path = f"tenants/{shop.name}/limits"
    await shop.admin("PUT", f"{path}/loop", LIMIT)
    await page.goto(f"{shop.console}limits/loop?tenant={shop.name}")
    await page.locator("[name=calls]").fill("700")
    await shop.admin("PUT", f"{path}/loop", LIMIT | {"action": "pay.*"})
    await page.get_by_role("button", name="Save").click()
    await expect(page.locator("[name=action]")).to_be_focused()
    await expect(page.get_by_role("alert")).to_contain_text("It was “mail.*”, and is now “pay.*”.")

    await page.context.clear_cookies()
    await page.get_by_role("button", name="Save").click()
    await sign_in(page, shop)
    await expect(page.locator("[name=calls]")).to_have_value("700")
    await page.get_by_role("button", name="Save").click()
    await expect(page.get_by_role("status")).to_contain_text("is changed")
    assert (await shop.admin("GET", path))["limits"]["loop"] == LIMIT | {"rate": 700, "action": "pay.*"}


async def a_long_name_pushes_no_column_out(page, shop):
    await shop.invoke("long_" * 25)
    await page.set_viewport_size({"width": 1280, "height": 800})

    async def is_listed():
        """Another worker may not have written its trace yet."""
        await page.goto(f"{shop.console}traces?tenant={shop.name}")
        return await page.locator("td.called", has_text="long_long_").count()

    await eventually(is_listed)
    assert await page.locator("main .scroll").evaluate("box => box.scrollWidth - box.clientWidth") == 0


async def a_reason_outlives_revealing(page, shop):
    held = await shop.invoke("refund", {"password": "open-sesame"})
    for path in (f"approvals?q={held.task_id}", f"tasks/{held.task_id}"):
        await page.goto(shop.console + path)
        await page.locator("[name=reason]").fill("She asked.")
        await page.get_by_role("button", name="Reveal").click()
        await expect(page.get_by_role("main")).to_contain_text("open-sesame")
        await expect(page.locator("[name=reason]")).to_have_value("She asked.")


async def every_page_fits_a_phone(page, shop):
    outside = """selector => [...document.querySelectorAll(selector)]
        .filter(each => each.checkVisibility() && !each.closest('.matrix'))
        .map(each => [each.getBoundingClientRect(), each.innerText])
        .filter(([box]) => box.left < 0 || box.right > innerWidth).map(([, text]) => text)"""
    await page.set_viewport_size({"width": 390, "height": 800})
    await page.get_by_role("link", name="中文").click()
    for each in MENU:
        await page.goto(f"{shop.console}{each.path[1:]}?tenant={shop.name}")
        assert await page.evaluate(outside, "html, main button, main .button") == [], each.path
        links = await page.evaluate("[...document.links].map(each => each.href)")
        assert [link for link in links if not link.startswith(shop.console)] == []
    await page.goto(f"{shop.console}permissions?tenant={shop.name}")
    for app in ("agent", "twice"):
        await expect(page.get_by_role("columnheader", name=app)).to_be_visible()
    await expect(page.locator(".matrix tbody tr").first.locator(".tick:visible")).to_have_count(2)
    await page.locator(".menu.right > summary").click()
    assert await page.evaluate(outside, ".menu nav") == []
    await page.mouse.click(5, 790)
    await expect(page.locator(".menu[open]")).to_have_count(0)


async def an_idp_sends_the_browser_back_under_the_prefix(page, shop, idp):
    client = await idp.register(shop.http, f"{shop.console}sign-in/company/callback")
    config = {"issuer": idp.issuer, "console_url": shop.console, "roles": [{"group": "it", "role": "admin"}]}
    await shop.admin("PUT", "idps/company", config | client)
    await page.context.clear_cookies()
    await page.goto(f"{shop.console}operators")
    await page.get_by_role("link", name="Sign in with company").click()
    await page.locator("[name=login]").fill(sub := await idp.person(shop.http, "it"))
    await page.keyboard.press("Enter")
    await expect(page.get_by_role("main")).to_contain_text(f"company:{sub}@example.com")
    assert page.url == f"{shop.console}operators"


async def test_the_console_is_safe_in_a_browser(page, shop, idp):
    await page.goto(shop.console.removesuffix("console/"))
    await sign_in(page, shop)
    [cookie] = [each for each in await page.context.cookies() if "session" in each["name"]]
    assert cookie["secure"]

    await approvals_are_not_given_unread(page, shop)
    await a_new_apps_keys_are_shown(page, shop)
    await input_outlives_a_rival_and_a_sign_in(page, shop)
    await a_long_name_pushes_no_column_out(page, shop)
    await a_reason_outlives_revealing(page, shop)
    await an_idp_sends_the_browser_back_under_the_prefix(page, shop, idp)
    await every_page_fits_a_phone(page, shop)
