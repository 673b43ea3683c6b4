from playwright.async_api import expect


async def test_the_reference_shows_every_route_with_no_key(console, world):
    page, paths = console.page, (await world.admin.get("/openapi.json"))["paths"]
    await page.goto(f"{world.url}/docs#create_job")
    await expect(page.locator("#create_job")).to_contain_text("max_attempts")
    routes = page.locator(".route")
    await routes.evaluate_all("routes => routes.forEach((route) => (route.open = true))")
    await expect(page.locator(".route > div")).to_have_count(sum(map(len, paths.values())))
