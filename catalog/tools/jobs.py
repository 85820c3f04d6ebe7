"""Commands that go on after their reply."""

from typing import Annotated

from catalog.host import Host
from catalog.rules import Between, Content, Doc, Name, Text
from catalog.spec import Args, NoArgs
from catalog.toolset import Toolset
from protocol.levels import Access
from protocol.outcome import Outcome

jobs = Toolset("jobs", hint="A call that is still running after 50 s becomes a job; JobWait follows it.")


class JobArgs(Args, frozen=True):
    job: Annotated[str, Name, Doc("The job's id.")]


@jobs.daemon(access=Access.READ, needs_no_permission=True)
async def job_list(args: NoArgs, host: Host) -> Outcome:
    """List your running and recent jobs."""
    return host.list_jobs()


class JobWaitArgs(JobArgs, frozen=True):
    pattern: Annotated[str | None, Text, Doc("Return once a line of output matches this regex.")] = None
    timeout_s: Annotated[float, Between(0, 86_400), Doc("Most seconds to wait; one wait lasts 50 at most.")] = 50


@jobs.daemon(access=Access.READ, needs_no_permission=True, everyday=True)
async def job_wait(args: JobWaitArgs, host: Host) -> Outcome:
    """Wait for a job to end, or to print something. Returns its new output."""
    return await host.wait_job(args.job, args.timeout_s, args.pattern)


@jobs.daemon(access=Access.READ, needs_no_permission=True, everyday=True)
async def job_output(args: JobArgs, host: Host) -> Outcome:
    """Return a job's new output, without waiting."""
    return await host.wait_job(args.job, 0, None)


class JobInputArgs(JobArgs, frozen=True):
    text: Annotated[str, Content, Doc("Sent as it is: end a line with a newline.")] = ""
    close: Annotated[bool, Doc("Then close the job's input.")] = False


@jobs.daemon(access=Access.RUN, slow=False)
async def job_input(args: JobInputArgs, host: Host) -> Outcome:
    """Write to the standard input of a job that was started with `background`."""
    return host.feed_job(args.job, args.text.encode(), args.close)


# Ending one's own job only takes an effect away, so it needs no approval.
@jobs.daemon(access=Access.READ, needs_no_permission=True, everyday=True)
async def job_stop(args: JobArgs, host: Host) -> Outcome:
    """End a job and all its processes. Returns its last output."""
    return await host.stop_job(args.job)
