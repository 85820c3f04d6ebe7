"""What admission makes of a request, and what it refuses before any worker is asked."""

import pytest

from broker.calls.admission import admit_step
from broker.calls.call import AdmittedCall, CallRequest, RefusedStep
from catalog.spec import NoArgs
from catalog.toolset import DECLARED
from protocol.errors import Denied, Invalid
from tests.pipeline.scripted import in_event_loop, in_process


def admit(stockade, caller, tool, /, **arguments):
    admission = stockade.service._pipeline.admission
    return admission.admit(CallRequest("c", caller, admission.find(tool), arguments))


@pytest.mark.parametrize(
    ("tool", "arguments", "expected"),
    [
        ("Cat", {"path": "a"}, ("read", "readonly", "read", 30)),
        ("Write", {"path": "a", "content": ""}, ("write", "dir", "write", 30)),
        ("GitStatus", {}, ("read", "readonly", "query", 30)),
        ("Exec", {"command": "true"}, ("run", "dir", "run", 600)),
        ("Exec", {"command": "true", "sandbox": "container", "timeout_s": 5}, ("run", "container", "run", 5)),
        ("Exec", {"command": "true", "background": True}, ("run", "dir", "run", None)),
    ],
)
@in_event_loop
async def test_a_call_gets_its_access_level_lane_and_time(root, tool, arguments, expected):
    async with in_process(root) as stockade:
        call = admit(stockade, stockade.attach(), tool, **arguments)
        assert (call.access, call.level, call.lane, call.timeout_s) == expected
        with pytest.raises(AttributeError):
            call.level = None


@in_event_loop
async def test_a_reviewer_may_read_and_run_but_not_write(root):
    async with in_process(root) as stockade:
        reviewer = stockade.attach(levels=["readonly"])
        assert admit(stockade, reviewer, "Exec", command="true").level == "readonly"
        with pytest.raises(Denied, match="--levels"):
            admit(stockade, reviewer, "Write", path="a", content="")


@in_event_loop
async def test_a_chain_has_the_access_of_its_widest_admitted_step(root):
    read, write = {"tool": "Ls"}, {"tool": "Write", "args": {"path": "a", "content": ""}}
    outside = {"tool": "Write", "args": {"path": "../a", "content": ""}}
    async with in_process(root) as stockade:
        caller = stockade.attach()
        assert admit(stockade, caller, "RunChain", steps=[read, write]).access == "write"
        chain = admit(stockade, caller, "RunChain", steps=[read, outside], mode="continue")
        assert (chain.access, list(map(type, chain.chain))) == ("read", [AdmittedCall, RefusedStep])
        with pytest.raises(Invalid, match="Step 2: a chain cannot hold a chain"):
            admit(stockade, caller, "RunChain", steps=[read, {"tool": "RunChain", "args": {"steps": [read]}}])

        assert (await stockade.start(caller, "RunChain", steps=[read, outside])).status == "denied"
        assert stockade.recorded() == [("Write", "denied"), ("RunChain", "denied")]
        assert not stockade.factory.processes


@pytest.mark.parametrize(("step", "passed"), [("GitCommitStep", ["SKIP", "TZ"]), ("GitTransferStep", ["TZ"])])
@in_event_loop
async def test_a_tools_step_that_holds_credentials_gets_only_inert_variables(root, step, passed):
    async with in_process(root) as stockade:
        call = admit(stockade, stockade.attach(), "GitCommit", message="m", envs={"SKIP": "lint", "TZ": "UTC"})
        assert list(admit_step(call, DECLARED[step], NoArgs(), None).options.envs) == passed


@in_event_loop
async def test_a_full_queue_refuses_at_once_and_frees_its_places(root):
    async with in_process(root, "[limits]\nqueue = 1\n") as stockade:
        caller = stockade.attach(approve="all")
        for _ in range(2):
            first = stockade.start(caller, "Exec", command="true")
            worker = await stockade.factory.working_on("Exec")
            assert (await stockade.start(caller, "Exec", command="true")).status == "busy"
            worker.answer()
            assert (await first).status == "ok"
