"""One run of a manifest, from its draft to its bill. It can be stopped at any step, and picked up there."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import BinaryIO

from modelgate.cli.client import Client
from modelgate.cli.download import Tally, download_results
from modelgate.cli.failures import Failure, Json, Refused
from modelgate.cli.job_views import ITEM_STATES, bill_rows, has_ended, job_path, show_quote, total_cost
from modelgate.cli.manifest_file import ManifestFile
from modelgate.cli.output import Output
from modelgate.cli.process import INCOMPLETE
from modelgate.cli.rejoin import Order, drop_draft, find_or_make, new_draft, retries_of
from modelgate.cli.terminal import confirm, count_of, say, show_json, show_table
from modelgate.cli.watch import watch, what_goes_on

MAX_DRAFTS = 5
NOTHING_HELD = "Nothing was held or sent."


class Withdrawn(Failure):
    """This side will not submit the draft."""


@dataclass
class ManifestRun:
    api: Client
    manifest: ManifestFile
    order: Order
    output: Output
    yes: bool
    fresh: bool
    as_json: bool
    _if_stopped: Sequence[str] = ()

    async def carry_out(self) -> int:
        try:
            jobs = await self._ended_jobs(await self._submitted_job())
            self._if_stopped = [f"The job has ended. To get its results, {self._how_to_rejoin()}."]
            tally = await self._write_results(jobs)
        except BaseException as stop:
            for line in self._if_stopped:
                stop.add_note(line)
            raise
        return self._report(jobs, tally)

    async def _submitted_job(self) -> Json:
        for _ in range(MAX_DRAFTS):
            job = await (new_draft if self.fresh else find_or_make)(self.api, self.order)
            if job["status"] != "draft":
                return self._rejoined(job)
            if (
                not (self.order.has_limit_of(job) and self.order.has_deadline_of(job))
                or job["reuse"] != self.order.reuse
            ):
                await drop_draft(self.api, job)
                continue
            try:
                return await self._submit(job)
            except (Refused, Withdrawn) as refusal:
                # A command running beside this one has dropped or submitted the draft: look again.
                if isinstance(refusal, Refused) and refusal.code in ("not_found", "wrong_job_state"):
                    continue
                self._if_stopped = [NOTHING_HELD]
                await drop_draft(self.api, job)
                raise
        raise Failure("Another command keeps changing this input's draft. Try again when it has ended.")

    def _rejoined(self, job: Json) -> Json:
        say(f"Rejoining job {job['job_id']} ({job['status']}): nothing is paid twice. --fresh would start another.")
        if self.order.max_cost and not self.order.has_limit_of(job) and not has_ended(job):
            say("It was submitted earlier, so this --max-cost does not apply to it.")
        if self.order.finish_by and not self.order.has_deadline_of(job) and not has_ended(job):
            say(f"It keeps the deadline that it was submitted with: {job['finish_by'] or 'none'}.")
        return job

    async def _submit(self, draft: Json) -> Json:
        job_id = draft["job_id"]
        self._if_stopped = [f"{NOTHING_HELD} To go on, {self._how_to_rejoin(is_submitted=False)}."]
        if draft["counts"]["submitted"]:
            say(f"Rejoining draft {job_id}, which is uploaded but not submitted.")
        else:
            await self._upload(job_id)
        quoted = await self.api.post(job_path(job_id, "estimate"))
        show_quote(quoted, sys.stderr)
        if not quoted["quote"]["affordable"]:
            raise Withdrawn(quoted["quote"]["shortfall"])
        if not self.yes:
            if not sys.stdin.isatty():
                raise Withdrawn("There is no terminal to ask on. Add --yes to accept the quote.")
            if not await confirm(f"Hold {quoted['cost']['reserved']} USD and submit?"):
                raise Withdrawn("The quote was declined.")
        self._if_stopped = [f"Job {job_id} may have been submitted. To go on, {self._how_to_rejoin()}."]
        job = await self.api.post(job_path(job_id, "submit"), once="run-submit")
        say(f"Submitted job {job_id}.")
        if (gone := quoted["reused_items"] - job["reused_items"]) > 0:
            held = job["cost"]["reserved"]
            say(f"{count_of(gone, 'item')} can no longer be reused and will be paid for, so {held} USD is held.")
        return job

    async def _upload(self, job_id: str) -> None:
        path = self.manifest.path
        say(f"Checking {path} as {self.order.endpoint} requests.")
        draft = await self.api.upload(job_path(job_id, "items"), self.manifest.pieces, once="run-upload")
        if self.manifest.has_changed():
            raise Withdrawn(f"{path} changed while it was being read.")
        if not draft["counts"]["submitted"]:
            raise Withdrawn(f"{path} holds no requests.")

    async def _ended_jobs(self, job: Json) -> list[Json]:
        """The job, and whatever retries of it there are."""
        job = await self._follow(job)
        return [job, *[await self._follow(retry) for retry in await retries_of(self.api, self.order, job)]]

    async def _follow(self, job: Json) -> Json:
        self._if_stopped = [
            what_goes_on(self.api, job["job_id"]),
            f"  To rejoin it, {self._how_to_rejoin()}.",
            f"  To cancel it: modelgate jobs cancel {job['job_id']}",
        ]
        return await watch(self.api, job)

    async def _write_results(self, jobs: list[Json]) -> Tally:
        with self.output.writing() as file:
            return await self._download(jobs, file)

    async def _download(self, jobs: list[Json], file: BinaryIO) -> Tally:
        if any(job["content_erased"] for job in jobs):
            raise self._answers_gone(f"The content of job {jobs[0]['job_id']} has been erased")
        tally = await download_results(self.api, jobs[0], file, include_retries=True)
        if tally.answers_gone:
            raise self._answers_gone(f"Job {jobs[0]['job_id']} no longer has {tally.answers_gone:,} of its answers")
        return tally

    def _answers_gone(self, why: str) -> Failure:
        self._if_stopped = ["To run the input again, and pay again, add --fresh."]
        return Failure(f"{why}, so {self.output.path} was left as it is.")

    def _report(self, jobs: list[Json], tally: Tally) -> int:
        job, *retries = jobs
        total = tally.counts.total()
        if self.as_json:
            counts = {"submitted": total, **{state: tally.counts[state] for state in ITEM_STATES}}
            bill: Json = {"counts": counts, "error_counts": tally.errors, "settled": total_cost(jobs, "settled")}
            bill["reused_items"] = sum(each["reused_items"] for each in jobs)
            show_json({**job, "retries": retries, "bill": bill, "output": str(self.output.path)})
        else:
            rows = [*bill_rows(jobs, tally.counts, tally.errors), ("Results", str(self.output.path))]
            show_table(rows, file=sys.stderr if self.output.is_standard else sys.stdout)
        if not (missing := total - tally.counts["completed"]):
            return 0
        say(
            f"{count_of(missing, 'item')} did not complete; the results give each reason.",
            f"To try again those that can be retried: modelgate jobs retry {jobs[-1]['job_id']}",
        )
        return INCOMPLETE

    def _how_to_rejoin(self, is_submitted: bool = True) -> str:
        return "run the same command again" + (" without --fresh" if self.fresh and is_submitted else "")
