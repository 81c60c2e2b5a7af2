"""Jobs of one name in two projects are two jobs wherever they are shown."""

from tests.live import until
from tests.story import Story


def test_the_dashboard_shows_a_job_for_each_project(server):
    for project in ("shop", "blog"):
        server.send(Story(project).start(f"run-of-{project}", job="nightly", project=project).fails().rows)
    until(lambda: len(server.runs(attention=True)) == 2)
    fleet, schedules = (server.http.get(path).text for path in ("/", "/schedules"))
    assert ("run-of-shop" in fleet, "run-of-blog" in fleet, "runs of this job" in fleet) == (True, True, False)
    assert ("nightly in shop" in schedules, "nightly in blog" in schedules) == (True, True)
