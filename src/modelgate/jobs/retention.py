"""How long a job's prompts and answers are kept, and erasing them."""

from sqlalchemy import Connection, update

from modelgate.accounts.access import Caller
from modelgate.clock import DAY
from modelgate.gateway import Gateway
from modelgate.jobs import cleanup, failures
from modelgate.jobs.batches import wake_batches
from modelgate.jobs.editing import editing
from modelgate.jobs.pricing import route_of
from modelgate.jobs.records import change_job, find_job, job_folder, lock_job, require_status, upload_folder
from modelgate.jobs.states import BATCH_TASK, ENDED, BatchState
from modelgate.jobs.tables import batches
from modelgate.providers.capabilities import provider_profile
from modelgate.store.sql import Record
from modelgate.store.tasks import Lease
from modelgate.store.worker import MAX_STEPS_IN_CALL, Worker

# Under `metadata`, for the answers that no provider keeps.
LIVE_ANSWERS_SECONDS = DAY


def delete_time(job: Record, tenant: Record, ended_at: float) -> float:
    """When the job's content goes. Under `metadata` that is no later than a provider could drop the only copy."""
    times: list[float] = [ended_at + tenant.retention_days * DAY]
    if job.storage == "metadata":
        for route in (route_of(job, name) for name in job.routes):
            if route.profile.live_only or job.answered_via.get("live"):
                times.append(ended_at + LIVE_ANSWERS_SECONDS)
            if not route.profile.live_only:
                times.append(job.submitted_at + provider_profile(route.kind).results_kept_seconds)
    return min(times)


async def erase_on_request(gate: Gateway, worker: Worker, caller: Caller, job_id: str) -> None:
    job = await gate.db.read(find_job, caller, job_id)
    require_status(
        job, ENDED, "Content is erased once a job has ended. Cancel it first, or delete it if it is a draft."
    )
    async with editing(gate, job_id) as lease:
        cleanups = await erase(gate, lease, job)
    for ref in cleanups[:MAX_STEPS_IN_CALL]:
        await worker.run_now(BATCH_TASK, ref)


async def erase(gate: Gateway, lease: Lease, job: Record) -> list[str]:
    """Returns the tasks that are now due to delete its results at the providers."""
    # Readers stop first. Should this stop half way, the job's task is due and does the rest.
    refs = await lease.write(_close_content, job, gate.clock())
    await gate.blobs.delete_folder(job_folder(job))
    await erase_upload(gate, job)
    await lease.write(change_job, job, erased_at=job.erased_at or gate.clock())
    return refs


async def erase_upload(gate: Gateway, job: Record) -> None:
    """The file that a job was made from holds its prompts, so it goes when they do."""
    if job.input_file_id:
        await gate.blobs.delete_folder(upload_folder(job.input_file_id))


def _close_content(conn: Connection, job: Record, now: float) -> list[str]:
    job = lock_job(conn, job.no)
    change_job(conn, job, is_erased=True, delete_at=min(job.delete_at, now))
    own = batches.c.job == job.no
    has_leftovers = (batches.c.state == BatchState.KEPT) | batches.c.error.startswith(cleanup.FAILED)
    conn.execute(update(batches).where(own, has_leftovers).values(state=BatchState.CLEANING, cleanup_tries=1))
    # A provider's words may quote a prompt. The verdicts that stay are our own, and tell cleaning what to look for.
    conn.execute(update(batches).where(own).values(error=None))
    may_quote = batches.c.verdict["code"].as_string().not_in(failures.GIVEN_UP)
    conn.execute(update(batches).where(own, may_quote).values(verdict=None))
    return wake_batches(conn, now, own, batches.c.state == BatchState.CLEANING)
