"""The session cookie, and who may use it."""

from http.cookies import SimpleCookie

import pytest
from aiohttp import web
from playwright.async_api import expect

from modelgate.clock import HOUR

OWN_PAGE = {"X-Model-Gate-Console": "1", "Sec-Fetch-Site": "same-origin"}


async def sign_in(world, secret, **headers):
    async with world.session.post(
        f"{world.url}/console/session", json={"secret": secret}, headers=OWN_PAGE | headers
    ) as reply:
        assert reply.status == 200
        return SimpleCookie(reply.headers["Set-Cookie"])["modelgate_session"]


async def status(world, cookie, method="GET", path="/v1/account", headers=OWN_PAGE):
    headers = {"Cookie": f"modelgate_session={cookie}", **headers}
    async with world.session.request(method, world.url + path, headers=headers, json={"name": "new"}) as reply:
        return reply.status


async def test_the_cookie_is_secure_wherever_the_browser_speaks_https(world, acme):
    plain = await sign_in(world, acme.secret, Origin=world.url)
    behind_proxy = await sign_in(world, acme.secret, Origin="https://gate.example")
    assert (bool(plain["secure"]), bool(behind_proxy["secure"])) == (False, True)


async def test_a_session_has_the_rights_of_its_key_and_no_more(world, acme):
    cookie = (await sign_in(world, (await acme.new_key()).secret)).value
    paths = "/v1/account", "/v1/keys", "/v1/admin/tenants"
    assert [await status(world, cookie, path=path) for path in paths] == [200, 403, 403]


async def test_a_session_ends_by_time_by_signing_out_and_with_its_key(world, acme):
    key = await acme.new_key()
    lapsing, leaving, revoked = [(await sign_in(world, each.secret)).value for each in (acme, acme, key)]
    assert await status(world, leaving, "DELETE", "/console/session") == 204
    await acme.delete(f"/v1/keys/{key.key_id}")
    world.clock.now += 12 * HOUR - 1
    assert [await status(world, cookie) for cookie in (lapsing, leaving, revoked)] == [200, 401, 401]
    world.clock.now += 1
    assert await status(world, lapsing) == 401


async def test_a_cookie_that_the_gateway_did_not_make_is_no_session(world, acme):
    sealed_for_another_use = world.gate.vault.seal(acme.secret.encode()).decode()
    for cookie in "", "nonsense", "ünï", acme.secret, sealed_for_another_use:
        assert await status(world, cookie) == 401


@pytest.mark.parametrize(
    ("method", "headers", "expected"),
    [
        ("POST", OWN_PAGE, 200),
        ("POST", {"X-Model-Gate-Console": "1", "Origin": "http://gate.lan", "Host": "gate.lan"}, 200),
        ("POST", {"X-Model-Gate-Console": "1", "Origin": "http://gate.lan:81", "Host": "gate.lan"}, 403),
        ("POST", {"X-Model-Gate-Console": "1", "Origin": "null"}, 403),
        ("POST", {**OWN_PAGE, "Sec-Fetch-Site": "same-site"}, 403),
        ("POST", {"Sec-Fetch-Site": "same-origin"}, 403),
        ("POST", {}, 403),
        ("GET", {"Sec-Fetch-Site": "same-origin"}, 200),
        ("GET", {"Sec-Fetch-Site": "cross-site"}, 403),
    ],
)
async def test_the_cookie_counts_only_on_calls_from_the_consoles_own_pages(world, acme, method, headers, expected):
    cookie = (await sign_in(world, acme.secret)).value
    assert await status(world, cookie, method, "/v1/projects", headers) == expected


async def test_signing_in_and_out_in_a_browser(console, world, acme):
    page = console.page
    await page.goto(f"{world.url}/console#/jobs")
    await page.get_by_label("API key or admin token").fill("mg-wrong")
    await page.keyboard.press("Enter")
    await expect(page.get_by_role("alert")).to_contain_text("unknown or has been revoked")
    await page.get_by_label("API key or admin token").fill(acme.secret)
    await page.keyboard.press("Enter")
    await console.shows("Jobs")

    [cookie] = await page.context.cookies()
    assert (cookie["httpOnly"], cookie["sameSite"]) == (True, "Strict")
    assert acme.secret not in cookie["value"]
    assert await page.evaluate("[document.cookie, localStorage.length, sessionStorage.length]") == ["", 0, 0]
    await page.reload()
    await console.shows("Jobs")

    await page.get_by_role("button", name="Sign out").click()
    await expect(page.get_by_role("heading")).to_have_text("Sign in")
    assert await page.context.cookies() == []


async def test_rotating_ones_own_key_ends_the_session_but_leaves_the_new_secret_on_show(console, world, acme):
    await console.sign_in(acme)
    await console.open("Keys")
    await console.press("Rotate")
    await console.confirm("Rotate key")
    await console.page.go_back()
    await expect(console.page.locator("main")).to_contain_text("Your session has ended")
    await console.sign_in(world.client(await console.take_secret()))


async def test_every_tab_follows_a_change_of_sign_in(console, world, acme):
    await console.sign_in(acme)
    other = await console.page.context.new_page()
    await other.goto(world.url)
    await expect(other.get_by_role("complementary")).to_contain_text("acme")
    await console.sign_in(await world.tenant("globex"))
    await expect(other.get_by_role("complementary")).to_contain_text("globex")


async def test_a_form_on_another_origin_can_neither_act_nor_sign_in(console, world, acme, other_server):
    """Another port is the same site, so the browser does send the cookie."""

    async def forged_form(request):
        form = f"""<form method=post enctype=text/plain action="{world.url}{request.path}">
                   <input name='{{"{request.query.get("field")}": "' value='"}}'><button>Win a prize</button></form>"""
        return web.Response(text=form, content_type="text/html")

    await console.sign_in(acme)
    other = await console.page.context.new_page()
    async with other_server(forged_form) as url:
        for target in "/v1/keys?field=name", "/console/session?field=secret":
            await other.goto(url + target)
            await other.get_by_role("button").click()
            await expect(other.locator("body")).to_contain_text("cross_site_request")
    assert len(await acme.all("/v1/keys")) == 1
