"""What a run left behind, from three sides: the users' view, the gateway's records and the providers' own."""

import json
import re
from collections import defaultdict
from dataclasses import dataclass

from sqlalchemy import select

from modelgate.store.schema import metadata

MARK = re.compile(rb"said-\d+-\d+")
GIVEN_UP = ("batch_lost", "provider_stalled", "written_off")


def prompt_of(item):
    return item["request"]["messages"][0]["content"]


def mark_of(text):
    """The word that only this prompt, and its answer, have."""
    return MARK.search(text.encode())[0]


@dataclass
class Sent:
    """A batch at a provider, beside the gateway's record of it."""

    batch: object
    record: object
    job: object
    marks: dict  # by position
    work: dict  # what ran, by position
    outcomes: dict  # what this batch ended, by position
    adapter: object
    went_live: bool  # it was given up for a deadline

    def __str__(self):
        return f"batch {self.record.no} ({self.batch.id}) of {self.job.id}"

    @property
    def is_late(self):
        """A worker froze on the brink of the create, and made it after its successor had given up on the batch."""
        was_frozen = self.record.tag in self.adapter.created_after_freeze
        return was_frozen and (not self.outcomes or self.was_given_up)

    @property
    def is_unheard_of(self):
        """Late, and its reply was lost too: nothing could have told the gateway of it."""
        return self.is_late and self.record.tag not in self.adapter.created

    @property
    def was_given_up(self):
        return self.went_live or any(outcome.error_code in GIVEN_UP for outcome in self.outcomes.values())


class Evidence:
    @classmethod
    async def gather(cls, run):
        self = cls()
        self.run = run
        self.tables = await run.gate.db.read(
            lambda conn: {name: conn.execute(select(table)).all() for name, table in metadata.tables.items()}
        )
        self.jobs = {job.id: job for job in self.tables["jobs"]}
        self.entries = _grouped(self.tables["ledger"], lambda entry: entry.work_id)
        self.sent = sorted(self._sent(), key=lambda sent: (sent.batch.created_at, sent.record.no))
        ran = (work for provider in run.sandbox.providers.values() for work in provider.work)
        self.called = _grouped((work for work in ran if work.batch_id is None), lambda work: mark_of(work.prompt))
        self.accepted = [job for job in run.jobs.values() if job.accepted is not None]
        self.results = {}
        for job in self.accepted:
            reply = await job.key.client.succeed("GET", f"{job.path}/results")
            self.results[job.id] = [json.loads(line) for line in reply.content.splitlines()]
        self.audit = await run.stage.admin.get("/v1/admin/audit")
        return self

    def _sent(self):
        records = {record.tag: record for record in self.tables["provider_batches"]}
        jobs = {job.no: job for job in self.jobs.values()}
        outcomes = _grouped(self.tables["outcomes"], lambda outcome: outcome.batch)
        for kind, provider in self.run.sandbox.providers.items():
            work = _grouped(provider.work, lambda each: each.batch_id)
            for batch in provider.batches:
                record = records[batch.first_id.partition("-")[0]]
                yield Sent(
                    batch,
                    record,
                    jobs[record.job],
                    {_position(item_id): mark_of(str(body)) for item_id, body in batch.requests()},
                    {_position(each.custom_id): each for each in work[batch.id]},
                    {outcome.position: outcome for outcome in outcomes[record.no]},
                    self.run.gate.adapters[kind],
                    record.no in self.run.went_live,
                )


def _position(item_id):
    return int(item_id.partition("-")[2])


def _grouped(rows, key):
    groups = defaultdict(list)
    for row in rows:
        groups[key(row)].append(row)
    return groups
