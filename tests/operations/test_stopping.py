"""A node that is told to stop does not wait for work that nobody wants any more."""

import asyncio
import threading

ENDLESS = "WITH RECURSIVE each(n) AS (SELECT 1 UNION ALL SELECT n FROM each) SELECT count(*) FROM each"


async def test_a_read_that_would_take_hours_does_not_keep_a_node_from_stopping(world, monkeypatch):
    has_begun = threading.Event()

    def endless_audit(conn):
        has_begun.set()
        conn.exec_driver_sql(ENDLESS).all()

    await world.start(workers={"shutdown_seconds": 0.01})
    with monkeypatch.context() as patched:
        patched.setattr("modelgate.audit.audit", endless_audit)
        call = asyncio.create_task(world.admin.call("GET", "/v1/admin/audit"))
        await asyncio.to_thread(has_begun.wait)
    await world.start()
    assert (await call).json["error"] == "shutting_down"
