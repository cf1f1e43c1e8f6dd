"""Which conversation is whose subagent, and what each one spent."""

from playwright.sync_api import expect

from tests.support.player import chat, numbered, request, system, tool_call, used, user
from tests.support.stored import write_trace

LEAD = [system("You lead."), user("<note>It is Monday.</note> Plan the trip.")]
FLIGHTS, HOTELS = "Find flights from Oslo to Rome.", "Find a hotel near the station."


def tree(player, store, name, *events):
    write_trace(store, name, numbered(*events))
    agents = player.get(f"episodes/{name}/overview")["agents"]
    return [(a["steps"], a["started_by"] and tuple(a["started_by"].values())) for a in agents]


def test_subagents_that_run_side_by_side_and_one_below_them(player, store, page):
    first, second = tool_call("Task", "1", prompt=FLIGHTS), tool_call("Task", "2", prompt=HOTELS)
    below = tool_call("Ask", "3", job={"text": "Is the night train still running?"})
    flights = [system("You search."), user(f"Your job: {FLIGHTS}")]
    assert tree(
        player, store, "trip",
        chat(LEAD, calls=[first, second]),
        chat([user("Give this chat a title.")], "A trip"),
        chat(flights, calls=[below]),
        chat([system("You search."), user(HOTELS)], "The Astoria."),
        chat([user("Is the night train still running?")], "No."),
        chat([*flights, *used(below, "No.")], "SK 4713."),
        chat([*LEAD, *used(first, "SK 4713."), *used(second, "The Astoria.")], "Booked."),
    ) == [
        ([1, 7], None), ([2], None), ([3, 6], (1, "Task")), ([4], (1, "Task")), ([5], (3, "Ask"))
    ]  # fmt: skip
    page.goto(f"{player.url}#/runs/trip")
    expect(page.locator("p.task")).to_have_text("Plan the trip.")
    page.get_by_role("button", name="Agents").click()
    rows = page.locator(".agent")
    expect(rows.locator("a.cover")).to_contain_text(["Plan", "flights", "train", "hotel", "title"])
    assert [row.get_attribute("data-depth") for row in rows.all()] == list("01210")
    rows.get_by_role("link", name=HOTELS).click()
    expect(page.locator("section.step")).to_contain_text("a subagent, which Task started at step 1")


def test_a_subagent_is_known_by_its_answer_where_its_prompt_is_the_tools_own(player, store):
    call = tool_call("summarise", "1", page=7)
    assert tree(
        player, store, "summed",
        chat(LEAD, calls=[call]),
        chat([user("Sum up: a long page.")], "It is about trains in Italy."),
        chat([*LEAD, *used(call, "Summary: It is about trains in Italy.")], "Done."),
    ) == [([1, 3], None), ([2], (1, "summarise"))]  # fmt: skip


def test_a_later_conversation_that_quotes_an_answered_call_is_no_subagent(player, store):
    call = tool_call("search", "1", query=FLIGHTS)
    assert tree(
        player, store, "judged",
        chat(LEAD, calls=[call]),
        chat([*LEAD, *used(call, "none")], "There are none."),
        chat([user(f"It searched for {FLIGHTS} Was that wise?")], "Yes."),
    ) == [([1, 2], None), ([3], None)]  # fmt: skip


def test_cost_is_summed_by_conversation_and_says_what_it_lacks(player, store, page):
    def asked(model, question):
        usage = {"prompt_tokens": 1_000_000, "completion_tokens": 100_000}
        answer = {"choices": [{"message": {"content": "Yes."}, "finish_reason": "stop"}]}
        sent = {"model": model, "messages": [user(question)]}
        return request("https://models.test/v1/chat/completions", sent, answer | {"usage": usage})

    # gpt-4o's list prices are $2.50 and $10 for a million tokens in and out.
    write_trace(store, "paid", numbered(asked("gpt-4o", "One?"), asked("our-own", "Two?")))
    page.goto(f"{player.url}#/runs/paid/1")
    expect(page.locator("header.summary")).to_contain_text("2.2M tokens · ≥ $3.50")
    expect(page.locator("section.step > header")).to_contain_text("$3.50")
    page.get_by_role("button", name="Agents").click()
    expect(page.locator(".agents td:last-child")).to_have_text(["$3.50", "\N{EN DASH}", "≥ $3.50"])
    expect(page.get_by_role("dialog")).to_contain_text("No price is known for 1 call.")
    page.goto(f"{player.origin}/#/?q=paid")
    expect(page.locator("td.model .detail")).to_have_text("2.2M tokens · ≥ $3.50")
