from headway.detection.commands import read_command
from headway.detection.fingerprint import Fingerprinter
from headway.runtimes.actions import event_fields


def suite(command, cwd):
    [action] = read_command(command, cwd, "", True)
    [fields] = event_fields(action, "/repo", Fingerprinter(b"key"))
    return fields["subjects"]


def test_each_package_of_a_monorepo_has_its_own_suite():
    assert suite("cd web && npm test", "/repo") == suite("npm test", "/repo/web") != suite("npm test", "/repo/api")
