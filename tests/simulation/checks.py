"""What must hold when a run has come to rest. A check is a function of the evidence that yields problems."""

import re
from collections import Counter, defaultdict
from decimal import Decimal
from fractions import Fraction
from itertools import combinations

from modelgate.jobs.states import ENDED
from modelgate.money import UNITS_PER_USD
from modelgate.sandbox import answer_to
from tests.simulation.evidence import GIVEN_UP, MARK, Evidence, mark_of, prompt_of
from tests.support.client import answer
from tests.support.world import PRICES

CHECKS = []
ITEM_ENTRIES = ("batch.item.settled", "batch.item.refunded")


def check(function):
    CHECKS.append(function)
    return function


async def check_everything(run):
    for provider in run.sandbox.providers.values():
        run.exercised.update(f"provider: {fault.kind}" for fault in provider.faults if fault.reached.is_set())
        provider.clear_faults()
    evidence = await Evidence.gather(run)
    for function in CHECKS:
        for problem in function(evidence):
            run.fail(function.__name__, problem)
    run.exercised.update(f"job: {job.status}" for job in evidence.jobs.values())
    run.exercised.update(f"item: {each.error_code or each.status}" for each in evidence.tables["outcomes"])
    run.exercised.update("item: reused" for _ in evidence.tables["reused_answers"])
    run.exercised.update(
        "item: answered live" for each in evidence.tables["outcomes"] if each.live and each.response_hash
    )
    run.exercised.update("batch: given up for a deadline" for _ in run.went_live)
    run.exercised.update(f"alert: {alert.kind}" for alert in evidence.tables["alerts"])
    run.exercised.update("fenced: a stale worker" for entry in run.logs if entry["event"] == "lease_lost")


def price(usage, *markups, via="batch"):
    """In the ledger's units, worked out here and not by the gateway's code."""
    rates = PRICES["price" if via == "live" else "batch_price"]
    exact = sum(getattr(usage, name) * Fraction(rate) for name, rate in rates.items())
    for percent in markups:
        exact *= 1 + Fraction(percent or 0) / 100
    return round(exact * UNITS_PER_USD / 10**6)


def units(amount):
    return int(Decimal(amount) * UNITS_PER_USD)


@check
def every_item_ends_once(found):
    accepted = {job.id for job in found.accepted}
    for job in found.jobs.values():
        if job.status not in (ENDED if job.id in accepted else ["draft"]) or job.id not in found.run.jobs:
            yield f"{job.id} is {job.status}, and its user was {'' if job.id in accepted else 'not '}told it runs"
    for job in found.accepted:
        ids = [result["custom_id"] for result in found.results[job.id]]
        is_whole = set(ids) <= set(job.items) if job.retry_of else set(ids) == set(job.items)
        if not is_whole or not len(ids) == len(set(ids)) == job.accepted:
            yield f"{job.id} accepted {job.accepted} of {list(job.items)}, and has results for {ids}"
    retried = Counter(
        (job.retry_of.id, result["custom_id"])
        for job in found.accepted
        if job.retry_of
        for result in found.results[job.id]
    )
    yield from (f"{item} was retried twice over" for item, times in retried.items() if times > 1)


@check
def every_item_is_charged_once(found):
    for job in found.accepted:
        entries = Counter(entry.position for entry in found.entries[job.id] if entry.kind in ITEM_ENTRIES)
        if list(entries.values()) != [1] * job.accepted:
            yield f"{job.id} has {job.accepted} items, and these entries by position: {dict(entries)}"


@check
def bills_match_the_providers_usage(found):
    """Each result that a user got is one that the provider made for that very item, at its price."""
    delivered = {
        (sent.job.id, mark_of(work.prompt)): work
        for sent in found.sent
        for position, work in sent.work.items()
        if work.available and position in sent.outcomes and sent.outcomes[position].response_hash
    }
    spent = Counter()
    for job in found.accepted:
        record, settings, due = found.jobs[job.id], job.key.tenant.settings, 0
        markup, absorbs = settings.get("markup_percent"), settings.get("overage_policy") == "absorb"
        for result in found.results[job.id]:
            prompt, cost = prompt_of(job.items[result["custom_id"]]), units(result["cost"])
            work = delivered.get((job.id, mark_of(prompt)))
            if result["reused"] and not work:
                continue
            if (via := result["via"]) == "live":
                work = next((work for work in found.called[mark_of(prompt)] if work.available), None)
            if work is None:
                if cost or result["response"] or result["status"] == "completed":
                    yield f"{job.id} has a result that no provider gave: {result}"
                continue
            usage = work.usage
            if "no_usage" in prompt:
                usage = type(usage)(**{name: result["usage"][name] for name in PRICES["batch_price"]})
                if not result["usage_estimated"] or not usage.output:
                    yield f"{job.id} has a result with no usage that is not estimated: {result}"
            due += price(usage, markup, via=via)
            right = price(usage, markup, job.key.customer_markup, via=via)
            if units(result["saved"]) != price(usage, markup, job.key.customer_markup, via="live") - right:
                yield f"{result['item_id']} saved {result['saved']} on {usage}, via {via}"
            if cost != right and not (absorbs and cost < right and record.settled == record.reserved):
                yield f"{result['item_id']} cost {cost}, and {usage} costs {right}"
            is_answered = result["response"] and answer(result) == answer_to(prompt)
            if result["status"] == "completed" and not is_answered and not record.is_erased:
                yield f"{result['item_id']} does not have the answer to {prompt!r}: {result['response']}"
        billed = min(due, record.reserved) if absorbs else due
        absorbed = sum(entry.amount for entry in found.entries[job.id] if entry.reference == "overage absorbed")
        if (record.settled, absorbed) != (billed, due - billed):
            yield f"{job.id} settled {record.settled} and absorbed {absorbed} of {due}"
        spent[job.key.tenant.name] += billed
    balances = {tenant.id: tenant.balance for tenant in found.tables["tenants"]}
    for tenant in found.run.tenants:
        if balances[tenant.name] != units(tenant.credited) - spent[tenant.name]:
            yield f"{tenant.name} has {balances[tenant.name]}, of {tenant.credited} USD less {spent[tenant.name]}"


@check
def answers_are_reused_just_where_they_may_be(found):
    """Each is free, was not sent, and comes from a job within reach. None that was surely at hand is paid for again."""
    sent = {(each.job.id, mark) for each in found.sent for mark in each.marks.values()}
    routes = {(item.job, item.custom_id): item.route for item in found.tables["items"]}
    answered = defaultdict(list)
    for job in found.accepted:
        for result in found.results[job.id]:
            if result["status"] == "completed":
                row = result["custom_id"]
                answered[row, routes[found.jobs[job.id].no, row]].append((job, result["response_hash"]))
    for job in found.accepted:
        record, results = found.jobs[job.id], found.results[job.id]
        if record.reused != sum(result["reused"] for result in results):
            yield f"{job.id} counts {record.reused} reused items, unlike its results"
        for result in results:
            row, name = result["custom_id"], result["item_id"]
            prompt = prompt_of(job.items[row])
            sources = [each for each in answered[row, routes[record.no, row]] if _may_answer(found, each[0], job)]
            if not result["reused"]:
                earlier = [found.jobs[source.id] for source, _ in sources]
                if any(each.completed_at < record.created_at and not each.is_erased for each in earlier):
                    yield f"{name} was not reused"
            elif result["response_hash"] not in (response_hash for _, response_hash in sources):
                yield f"{name} has an answer that no job within its reach had"
            elif units(result["cost"]) or any(result["usage"].values()) or (job.id, mark_of(prompt)) in sent:
                yield f"{name} was reused, and yet sent or billed: {result}"
            elif result["status"] != "completed" or not (record.is_erased or answer(result) == answer_to(prompt)):
                yield f"{name} does not have the answer to {prompt!r}: {result}"


def _may_answer(found, source, job):
    theirs, ours = found.jobs[source.id], found.jobs[job.id]
    is_seen = source.key is job.key or job.key is job.key.tenant.keys[0]
    is_own = source is not job and (theirs.tenant_id, theirs.customer_id) == (ours.tenant_id, ours.customer_id)
    return ours.reuse and is_seen and is_own and theirs.storage == ours.storage == "full"


@check
def nothing_stays_held(found):
    for table in "tenants", "scopes", "jobs":
        yield from (f"{row.id} still holds {row.held}" for row in found.tables[table] if row.held)


@check
def nothing_is_sent_after_a_stop(found):
    for sent in found.sent:
        if sent.record.sent_at > min(sent.job.expires_at, sent.job.cancel_requested_at or sent.job.expires_at):
            yield f"{sent} was sent after its job was cancelled or had expired"


@check
def no_batch_is_created_twice(found):
    holders = defaultdict(list)
    for sent in found.sent:
        # No fence reaches a provider, so a late batch cannot be prevented. It must be stopped, and booked as a loss.
        for position, mark in () if sent.is_late else sent.marks.items():
            holders[found.run.jobs[sent.job.id].original.id, mark].append((sent, position))
    for (_, mark), places in holders.items():
        for (first, position), (second, _) in combinations(places, 2):
            had_ended = first.batch.ended_at is not None and first.batch.ended_at <= second.batch.created_at
            had_failed = had_ended and not (position in first.work and first.work[position].available)
            told = first.outcomes.get(position)
            user_chose_to = told and (told.error_code in GIVEN_UP or told.error_class == "safety")
            is_next_try = (first.job.id, first.record.attempt) != (second.job.id, second.record.attempt)
            if first.went_live and is_next_try:
                continue  # its live call failed
            if not had_failed and not (user_chose_to and first.job.id != second.job.id):
                yield f"{mark.decode()} was in {first}, and again in {second}"


@check
def every_result_is_delivered(found):
    """Unless the operator wrote its batch off, a deadline came, or the provider withheld it for too long."""
    written_off = {action.batch for action in found.tables["job_actions"] if action.action == "write_off"}
    patience = found.run.gate.config.jobs.lost_after_seconds
    for sent in found.sent:
        if sent.is_late or sent.record.no in written_off:
            continue
        failures = sent.adapter.failed_at[sent.record.tag] + sent.adapter.failed_at[sent.record.native_id]
        was_withheld = failures and max(failures) - min(failures) >= patience
        if sent.went_live and (sent.job.give_up_at or was_withheld or sent.batch.id in found.run.forgotten):
            continue
        for position, work in sent.work.items():
            outcome = sent.outcomes.get(position)
            if not work.available or (outcome and outcome.response_hash):
                continue
            was_overdue = sent.batch.ended_at > sent.batch.expires_at
            was_given_up = sent.went_live or (outcome and outcome.error_code in GIVEN_UP)
            if not (was_given_up and (was_withheld or was_overdue)):
                yield f"{sent} had an answer at position {position}, which ended as {outcome and outcome.error_code}"


@check
def undelivered_work_is_a_loss(found):
    for sent in found.sent:
        losses = [entry for entry in found.entries[sent.job.id] if entry.kind == "loss" and entry.amount > 0]
        if sent.is_unheard_of or any((loss.reference or "").endswith(f"batch {sent.record.no}") for loss in losses):
            continue
        # By number: where lines are missing, the gateway cannot know which of the items ran.
        booked = sum(loss.attempt == sent.record.attempt and loss.position in sent.outcomes for loss in losses)
        delivered = {position for position, outcome in sent.outcomes.items() if outcome.response_hash}
        lost = [position for position, work in sent.work.items() if price(work.usage) and position not in delivered]
        if len(lost) > booked:
            yield f"{sent} ran the positions {lost} and did not deliver them; {booked} are booked as losses"


@check
def live_calls_are_repeated_only_at_a_loss(found):
    delivered, has_loss = Counter(), set()
    for job in found.accepted:
        for result in found.results[job.id]:
            mark = mark_of(prompt_of(job.items[result["custom_id"]]))
            delivered[mark] += result["via"] == "live"
            if any(entry.kind == "loss" for entry in found.entries[job.id]):
                has_loss.add(mark)
    for mark, calls in found.called.items():
        paid = sum(price(work.usage) > 0 for work in calls)
        if paid > delivered[mark] and mark not in has_loss:
            yield f"{mark.decode()} ran {paid} times live, with {delivered[mark]} delivered and no loss booked"


@check
def a_deadline_leaves_no_item_to_a_stuck_batch(found):
    """The clock jumps in a random run, so the time itself is checked by the sweep."""
    jobs = {job.no: job for job in found.jobs.values() if job.finish_by}
    for outcome in found.tables["outcomes"]:
        if (job := jobs.get(outcome.job)) and outcome.error_code in ("provider_stalled", "batch_lost", "batch_expired"):
            was_stopped = outcome.ended_at >= min(job.expires_at, job.cancel_requested_at or job.expires_at)
            if not outcome.retried and not was_stopped:
                yield f"position {outcome.position} of {job.id} ended as {outcome.error_code}, and did not go live"


@check
def providers_are_cleaned_up(found):
    """What may stay: the only copy of results, a batch that the gateway could not reach, and one that it reported."""
    may_stay = set()
    reported = {alert.subject for alert in found.tables["alerts"] if alert.kind == "cleanup_failed"}
    for sent in found.sent:
        batch, record = sent.batch, sent.record
        is_only_copy = sent.job.storage == "metadata" and not sent.job.is_erased and record.state == "kept"
        is_out_of_reach = sent.is_unheard_of or (sent.was_given_up and batch.id in found.run.forgotten)
        if is_only_copy or is_out_of_reach or (sent.job.id in reported and record.error):
            may_stay.add(batch.id)
        elif batch.exists and batch.status in ("running", "cancelling"):
            yield f"{sent} was left running"
        elif batch.exists and record.provider != "openai":  # OpenAI's batches cannot be deleted, only their files
            yield f"{sent} was not deleted"
    for kind, provider in found.run.sandbox.providers.items():
        for file in provider.files:
            if not file.name.startswith(tuple(may_stay)):
                yield f"{kind} still has the file {file.name}"


@check
def content_is_kept_only_where_allowed(found):
    allowed = set()
    for job in found.run.jobs.values():
        record = found.jobs.get(job.id)
        if record and record.delete_at and record.delete_at <= found.run.clock() and not record.erased_at:
            yield f"{job.id} is past its delete_at, and not erased"
        if record and not record.is_erased and (record.storage == "full" or record.status == "draft"):
            allowed |= {(job.id, mark_of(prompt_of(item))) for item in job.items.values()}
    folder = found.run.stage.blob_folder
    for path in filter(lambda path: path.is_file(), sorted(folder.rglob("*"))):
        job_id = path.relative_to(folder).parts[1]
        if any((job_id, mark) not in allowed for mark in MARK.findall(path.read_bytes())):
            yield f"{path.relative_to(folder)} still holds content"
    for place, content in ("database", found.tables), ("log", found.run.logs):
        if leaked := MARK.search(repr(content).encode()):
            yield f"the {place} holds {leaked[0].decode()}"


@check
def tenants_are_apart(found):
    run = found.run
    hidden = [provider.api_key for provider in run.sandbox.providers.values()]
    for record in found.tables["provider_batches"]:
        hidden += [record.tag, record.file_id, *(record.progress["files"] if record.progress else ())]
    hidden += [sent.batch.id for sent in found.sent]
    hidden = [word for word in hidden if word and word not in ("results", "inline")]
    for tenant in run.tenants:
        others = [other.name for other in run.tenants if other is not tenant]
        others += [job.id[4:] for job in run.jobs.values() if job.key.tenant is not tenant]
        seen = b"\n".join(reply.content for reply in tenant.replies).decode()
        seen = re.sub(r'"api_key":"[^"]*"', "", seen)
        yield from (f"{tenant.name} was shown {word}" for word in hidden + others if word in seen)


@check
def nothing_unexpected_is_logged(found):
    yield from (entry["exception"] for entry in found.run.logs if "exception" in entry)


@check
def the_audit_is_clean(found):
    yield from found.audit["problems"]
