"""Jobs, quotes and bills, as people read them."""

import json
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import TextIO
from urllib.parse import quote

from modelgate.cli.failures import Json
from modelgate.cli.terminal import count_of, plain, show_table

END_STATES = ("completed", "completed_with_errors", "expired", "failed", "cancelled")
ITEM_STATES = ("completed", "failed", "expired", "cancelled", "pending")
WAITING_WORDS = {
    "confirming_submission": "checking whether the provider received the batch",
    "provider_account": "the provider refuses the gateway's key, or its account is out of credit",
    "suspended": "the account or key is suspended",
    "insufficient_funds": "the balance, a spend limit or the job's max cost does not cover the rest",
    "provider_lost_batch": "the provider cannot find a batch; still asking",
    "provider_overdue": "the provider is past its own deadline",
    "provider_cancelling": "the provider is still cancelling",
    "provider_unavailable": "the provider cannot be reached",
    "provider_queue_full": "the provider's queue is full",
    "spend_pacing": "sending a part at a time, to stay within the money left",
    "retry_backoff": "waiting to try some items again",
}


def job_path(job_id: str, *rest: str) -> str:
    return "/".join(("/v1/jobs", quote(job_id, safe=""), *rest))


def has_ended(job: Json) -> bool:
    return job["status"] in END_STATES


def items_ended(job: Json) -> int:
    return int(job["counts"]["submitted"] - job["counts"]["pending"])


def state_in_words(job: Json) -> str:
    reason = job["waiting_reason"]
    return f"{job['status']}: {WAITING_WORDS.get(reason, reason)}" if reason else job["status"]


def total_cost(jobs: Sequence[Json], kind: str) -> str:
    return f"{sum(Decimal(job['cost'][kind]) for job in jobs):.10f}"


def show_quote(job: Json, file: TextIO) -> None:
    cost, models = job["cost"], job["quote"]["models"]
    print(plain(f"Quote for {count_of(job['counts']['submitted'], 'item')} ({job['endpoint']})"), file=file)
    header = ("Model", "Items", "Input tokens", "Expected USD", "Highest USD")
    rows = [(m["model"], f"{m['items']:,}", f"{m['input_tokens']:,}", m["estimated"], m["highest"]) for m in models]
    show_table(rows, header, header[1:], file)
    totals = [
        *_reuse_rows([job]),
        ("Expected", f"{cost['estimated']} USD"),
        ("Highest", f"{job['quote']['highest']} USD, if every answer is as long as it can be"),
        ("To hold", f"{cost['reserved']} USD; what is not used goes back"),
    ]
    show_table(totals + [("Note", f"{m['model']}: {note}") for m in models for note in m["notes"]], file=file)


def bill_rows(jobs: Sequence[Json], counts: Mapping[str, int], errors: Mapping[str, int]) -> list[tuple[str, str]]:
    """For a job and its retries."""
    rows = [("Job", f"{job['job_id']} ({state_in_words(job)})") for job in jobs]
    rows.append(("Items", _listed({state: counts.get(state, 0) for state in ITEM_STATES})))
    rows += _reuse_rows([job for job in jobs if job["submitted_at"]])
    if any(errors.values()):
        rows.append(("Errors", _listed(errors)))
    ways = {way: sum(job["via"][way] for job in jobs) for way in ("batch", "live")}
    rows.append(("Answered", _listed({"in batches": ways["batch"], "by live calls": ways["live"]})))
    rows += [(kind.title(), f"{total_cost(jobs, kind)} USD") for kind in ("estimated", "settled", "held")]
    return [*rows, ("Saved", f"{total_cost(jobs, 'saved')} USD against live prices")]


def show_job(job: Json) -> None:
    content = "erased" if job["content_erased"] else "stored" if job["storage"] == "full" else "at the provider only"
    details = {
        "Endpoint": job["endpoint"],
        "Model": job["model"],
        "Retry of": job["retry_of_job_id"],
        "Created": job["created_at"],
        "Finish by": job["finish_by"],
        "Ended": job["completed_at"],
        "Content": content,
        "Kept until": None if job["content_erased"] else job["delete_at"],
        "Metadata": job["metadata"] and json.dumps(job["metadata"], ensure_ascii=False),
    }
    show_table([*bill_rows([job], job["counts"], job["error_counts"]), *(row for row in details.items() if row[1])])


def show_jobs(jobs: Sequence[Json]) -> None:
    header = ("Job", "Status", "Done", "Settled USD", "Created UTC")
    rows = [
        (
            job["job_id"],
            job["status"],
            f"{job['counts']['completed']:,}/{job['counts']['submitted']:,}",
            job["cost"]["settled"],
            job["created_at"][:16].replace("T", " "),
        )
        for job in jobs
    ]
    show_table(rows, header, header[2:4])


def _reuse_rows(jobs: Sequence[Json]) -> list[tuple[str, str]]:
    if not any(job["reuse"] for job in jobs):
        return []
    if all(job["storage"] == "metadata" for job in jobs):
        return [("Reused", "nothing: metadata storage keeps no answers")]
    return [("Reused", f"{count_of(sum(job['reused_items'] for job in jobs), 'item')}, free")]


def _listed(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.items() if count) or "none"
