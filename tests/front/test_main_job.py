import asyncio

import pytest

from tests.front.official import connect, fix_the_bug, make_buggy_project
from tests.front.wire import ERAS


@pytest.mark.parametrize("era", ERAS)
@pytest.mark.parametrize("transport", ["stdio", "http"])
def test_an_agent_finds_a_bug_fixes_it_and_commits(web, root, transport, era):
    make_buggy_project(root)

    async def work():
        async with connect(transport, web, root, era) as client:
            await fix_the_bug(client, root)

    asyncio.run(work())
