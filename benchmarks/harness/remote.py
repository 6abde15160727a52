"""Calls functions in another interpreter, which stays alive between calls. Arguments and results are JSON."""

import contextlib
import json
import os
import pkgutil
import subprocess
import sys
import traceback

from benchmarks.harness.environments import CHILD_VARIABLES, ROOT, WORK, interpreter


class MissingError(Exception):
    """The environment could not be installed."""


class RemoteError(Exception):
    """The function raised, or its process died."""


class Remote:
    def __init__(self, environment):
        self.environment = environment
        self.log = WORK / "logs" / f"{environment}.log"
        self.process = None

    def call(self, function, *arguments):
        if self.process is None:
            self._start()
        request = json.dumps([f"{function.__module__}:{function.__name__}", arguments])
        with contextlib.suppress(BrokenPipeError):
            print(request, file=self.process.stdin, flush=True)
        line = self.process.stdout.readline()
        if not line:
            raise RemoteError(f"the process ended with status {self.close()}: see {self.log.relative_to(ROOT)}")
        reply = json.loads(line)
        if "error" in reply:
            raise RemoteError(reply["error"])
        return reply["result"]

    def close(self):
        process, self.process = self.process, None
        if process is None:
            return None
        with contextlib.suppress(BrokenPipeError):
            process.stdin.close()
        process.stdout.close()
        try:
            return process.wait(10)
        except subprocess.TimeoutExpired:
            process.kill()
            return process.wait()

    def _start(self):
        python = interpreter(self.environment)
        if python is None:
            raise MissingError(self.environment)
        self.log.parent.mkdir(parents=True, exist_ok=True)
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                [python, "-m", __name__],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                cwd=ROOT,
                env=CHILD_VARIABLES,
            )


def serve():
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # what libraries print must not reach the replies
    for line in sys.stdin:
        name, arguments = json.loads(line)
        try:
            reply = json.dumps({"result": pkgutil.resolve_name(name)(*arguments)})
        except Exception:
            reply = json.dumps({"error": traceback.format_exc().strip()})
        print(reply, file=replies, flush=True)


if __name__ == "__main__":
    serve()
