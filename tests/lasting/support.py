import glob

GET = """
class Get {
    public static void main(String[] args) throws Exception {
        new java.net.URL(args[0]).openStream().transferTo(System.out);
    }
}
"""


def sh(agent, script, **options):
    return agent.call("Exec", command="sh", args=["-c", script], **options)


def says(agent, script, **options):
    result = sh(agent, script, **options)
    assert result.status == "ok", result
    return result.text.strip()


def start_job(agent, ready, tool, /, **arguments):
    job = agent.call(tool, background=True, **arguments).facts["job"]
    waited = agent.call("JobWait", job=job, pattern=ready, timeout_s=45)
    assert waited.status == "running" and ready in waited.text, waited
    return job


def postgres_programs():
    return max(glob.glob("/usr/lib/postgresql/*/bin"))
