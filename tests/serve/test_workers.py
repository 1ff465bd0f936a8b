import asyncio
import shutil
from pathlib import Path

import piazzi
from piazzi.serve.examples import example, opening_job
from piazzi.serve.messages import Job
from piazzi.serve.sources import source_of
from piazzi.serve.workers import Pool


def test_a_slow_fit_holds_up_nothing_and_its_process_ends_when_it_is_not_wanted():
    cells, opening = example("Chord, a slow fit")
    header, _, rows = cells.partition("\n")
    source, quick = source_of(f"{header}\n{rows * 50}".encode(), {}), opening_job("fit")
    model = opening["model"] + "".join(f" + b{k}*sin(v{k}*t^2 + q{k})" for k in range(12))

    async def scenario():
        pool = Pool("fit", 2)
        try:
            slow = asyncio.create_task(pool.run(Job("fit", source.key, {"model": model}), source, "slow"))
            await asyncio.sleep(0)  # It is first in the queue.
            assert (await pool.run(quick, quick.source, "quick")).status == 200
            assert not slow.done()
            busy, spare = (worker.process for worker in pool.workers)
            slow.cancel()
            assert await asyncio.wait_for(busy.wait(), 60) != 0
            assert (await pool.run(quick, quick.source, "quick")).status == 200
        finally:
            await pool.close()
        assert spare.returncode is not None

    asyncio.run(scenario())


def test_a_worker_says_that_it_compiles(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    shutil.copytree(Path(piazzi.__file__).parent, tmp_path / "piazzi", ignore=shutil.ignore_patterns("__pycache__"))
    monkeypatch.syspath_prepend(tmp_path)

    async def scenario():
        pool = Pool("fit", 1)
        try:
            pool.grow()
            assert not pool.is_compiling
            while not (pool.is_compiling or pool.has_started.is_set()):
                await asyncio.sleep(0.05)
            assert pool.is_compiling
        finally:
            await pool.close()

    asyncio.run(scenario())
