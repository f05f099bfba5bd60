"""The transport to the controller's own machine."""

from sparkctl.transport.child import Child
from sparkctl.transport.link import ended
from sparkctl.transport.pipe import Unreachable


class LocalLink(Child):
    def __init__(self) -> None:
        super().__init__(tethered=False)

    def start(self, command: str) -> None:
        self.spawn(["/bin/sh", "-c", command])

    def failure(self, errors: str) -> Unreachable:
        return ended(self.exit_status(), errors)
