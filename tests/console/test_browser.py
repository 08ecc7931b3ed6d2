"""The newcomer's path and the operator's, in Chromium."""

import json

from playwright.async_api import expect

from tests.support.gateway import action
from tests.support.upstream import hang_up

MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"


async def press(page, name, role="button"):
    await page.get_by_role("main").get_by_role(role, name=name, exact=True).click()


async def test_a_newcomer_gets_from_the_printed_link_to_a_trace(page, own_gateway, upstream):
    upstream.on("/customers", {"name": MARKUP})
    schema = {"type": "object", "properties": {"id": {"type": "string", "description": MARKUP}}}
    query = action("customer.query", "GET", "/customers", description=MARKUP, input_schema=schema)
    manifest = {
        "kind": "http",
        "name": "crm",
        "version": "1.0.0",
        "base_url": upstream.url,
        "actions": [query],
    }
    main = page.get_by_role("main")

    await page.goto(own_gateway().sign_in_url)
    await press(page, "Sign in")
    await press(page, "Create a tenant", "link")
    await main.get_by_label("Name").fill("shop")
    await page.keyboard.press("Enter")
    await expect(page.get_by_role("status")).to_contain_text("The tenant is created")

    await page.get_by_role("link", name="Overview").click()
    await press(page, "Create an app", "link")
    await main.get_by_label("Name").fill("assistant")
    await main.get_by_label("Scopes").fill("customer.*")
    await press(page, "Create app")
    await expect(page.locator("#api_key")).to_contain_text("ark_")
    await page.reload()
    await expect(page.locator("#api_key, [role=alert]")).to_have_count(0)

    await page.get_by_role("link", name="Overview").click()
    await press(page, "Register a connector", "link")
    file = {"name": "crm.json", "mimeType": "application/json", "buffer": json.dumps(manifest).encode()}
    await main.get_by_label("File", exact=True).set_input_files(file)
    await press(page, "Register")
    await press(page, "Try a call", "link")
    await expect(main.get_by_text(MARKUP)).to_have_count(2)
    await page.locator("[name='param.id']").fill(MARKUP)
    await press(page, "Send call")
    await expect(page.locator("#reply")).to_contain_text(MARKUP)
    await press(page, "Open its trace", "link")
    await expect(main.locator("pre", has_text=MARKUP)).to_have_count(2)
    await expect(main.locator(".waterfall")).to_contain_text(upstream.url.removeprefix("http://"))
    await expect(main.locator("img, b")).to_have_count(0)
    assert [each.query for each in upstream.received] == [{"id": MARKUP}]


async def test_an_operator_approves_resolves_and_rolls_back_on_a_phone(page, shop):
    actions = action("refund", approval=True), action("mail"), action("find", "GET")
    shop.upstream.on("/mail", hang_up)
    await shop.register(*actions)
    await shop.register(*actions, version="1.1.0")
    held, lost = (
        await shop.invoke("refund", {"amount": 900}, mode="async"),
        await shop.invoke("mail", wait=30),
    )
    page.on("dialog", lambda dialog: dialog.accept())
    await page.set_viewport_size({"width": 375, "height": 700})
    overview = f"{shop.gateway.admin_url}/console/?tenant={shop.name}"

    async def fits():
        assert await page.evaluate("() => document.documentElement.scrollWidth <= innerWidth"), page.url

    await page.goto(overview)
    await page.get_by_label("Operator token").fill(shop.gateway.admin_token)
    await page.keyboard.press("Enter")
    await page.get_by_role("link", name="Awaiting approval 1").click()
    await page.get_by_label("Reason").fill("Agreed by phone.")
    await page.keyboard.press("Enter")
    await fits()
    await press(page, "Approve refund for agent")
    await expect(page.get_by_role("status")).to_contain_text("Approved")
    assert (await shop.task(held.task_id, wait=30))["state"] == "SUCCEEDED"

    await page.goto(overview)
    await fits()
    await page.get_by_role("link", name="Unknown writes 1").click()
    await page.locator("tbody a").click()
    await page.get_by_label("It took effect", exact=True).check()
    await fits()
    await press(page, "Resolve")
    await expect(page.get_by_role("status")).to_contain_text("settled")
    assert (await shop.task(lost.task_id))["state"] == "SUCCEEDED"

    await page.goto(overview)
    await page.get_by_text("Menu").click()
    await page.get_by_role("link", name="Connectors").click()
    await press(page, "crm", "link")
    await press(page, "Roll back to 1.0.0")
    await expect(page.get_by_role("status")).to_contain_text("Rolled back")
    await fits()
    assert (await shop.invoke("find")).version == "1.0.0"
    assert [len(shop.upstream.at(path)) for path in ("/refund", "/mail")] == [1, 1]
