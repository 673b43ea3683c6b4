from playwright.async_api import expect

from modelgate.sandbox import answer_to
from tests.support.client import Job, chats, manifest


async def test_a_spreadsheet_and_a_prompt_come_back_as_the_spreadsheet_with_answers(console, world, acme):
    content = b"zip;text;answer\r\n00501;Came late;mine\r\n10001;Fine;\r\n"
    await console.sign_in(acme)
    await console.follow("New job")
    await console.fill({"Model": "openai", "Prompt": "Say\n{{ body }}", "First rows only": "1"})
    await console.upload("reviews.csv", content)
    await expect(console.main.get_by_role("alert")).to_contain_text("The columns are 'zip', 'text', 'answer'")

    await console.fill({"Prompt": "Say\n{{ text }}"})
    await console.upload("reviews.csv", content)
    await expect(console.card("Quote")).to_contain_text("'answer_2'")
    await console.press("Submit job")
    await expect(console.card("Progress")).to_be_visible()
    (job,) = await acme.all("/v1/jobs")
    await world.finish(Job(acme, job["job_id"]))

    (row,) = await console.downloaded_rows(console.follow("Table"))
    assert (row["zip"], row["answer"], row["answer_2"]) == ("00501", "mine", answer_to("Say\nCame late"))


async def test_an_upload_can_reuse_earlier_answers_and_have_a_deadline(console, world, acme):
    await world.finish(await acme.submit(chats(2)))
    await console.sign_in(acme)
    await console.follow("New job")
    await console.fill({"Model": "openai", "Finish by": "2027-01-09T12:00"})
    await console.main.get_by_label("Reuse earlier answers").check()
    await console.upload("again.jsonl", manifest(chats(3)))
    await console.press("Submit job")
    await expect(console.card("Progress")).to_contain_text("2 reused")
    await expect(console.card("Timeline")).to_contain_text("Finish by")
