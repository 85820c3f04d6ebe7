"""Asking the user about an unlisted host. The service runs in this process, so that its resolver can be a stub."""

import asyncio
import shutil

from broker.calls.exchange import Asker, Exchange
from broker.policy.questions import Answer, Choice, Question
from broker.service.service import Service
from broker.store.home import Home
from tests.network.servers import reply


def test_a_yes_opens_only_the_host_that_it_was_given_for(root, tmp_path, site):
    """`site` plays the upstream proxy, so the names never lead anywhere else."""
    site.routes["http://asked.test/away"] = reply(status=302, location="http://other.test/")
    home = Home(*(str(tmp_path / name) for name in ("config", "state", "cache")))
    looked_up = []

    async def resolver(name):
        looked_up.append(name)
        return []

    async def scenario(service):
        env = {"HOME": str(tmp_path / "user"), "PATH": "/usr/bin", "all_proxy": site.url}
        caller = service.attach(name=None, identity="asker", flags={}, cwd=str(root), env=env)

        async def get(path, asker=Asker.CLIENT, choice=None):
            arguments = {"url": f"http://asked.test{path}"}
            first = await service.call(caller, "HttpRequest", arguments, Exchange(asker))
            if choice is None:
                return first
            return await service.call(caller, "HttpRequest", arguments, Exchange(asker, Answer(first.id, choice)))

        unasked = await get("/", Asker.NOBODY)
        assert unasked.status == "approval_required"
        assert f"stockade approve {unasked.facts['approval']}" in unasked.remarks
        assert "asked.test:80" in (await get("/")).message
        assert (await get("/", choice=Choice.NO)).status == "denied"
        assert not site.seen and not looked_up

        assert (await get("/", choice=Choice.ONCE)).text.endswith("hello")
        assert isinstance(await get("/"), Question)
        onward = await get("/away", choice=Choice.ONCE)
        assert "other.test:80" in onward.message
        refusal = Exchange(Asker.CLIENT, Answer(onward.id, Choice.NO))
        redirected = await service.call(caller, "HttpRequest", {"url": "http://asked.test/away"}, refusal)
        assert redirected.status == "denied" and "other.test:80: the user said no" in redirected.remarks
        assert [seen.target for seen in site.seen] == ["http://asked.test/", "http://asked.test/away"]

        assert (await get("/", choice=Choice.TOOL)).status == "ok"
        assert (await get("/later")).status == "ok"
        for uncovered in ({"url": "http://third.test/"}, {"url": "http://asked.test/", "method": "POST"}):
            assert isinstance(await service.call(caller, "HttpRequest", uncovered, Exchange(Asker.CLIENT)), Question)

    async def main():
        service = Service(home)
        await service.start()
        service._pipeline.executor.gateway._resolver = resolver
        try:
            await scenario(service)
        finally:
            await service.close()
            shutil.rmtree(home.runtime_dir)

    asyncio.run(main())
