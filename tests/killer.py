"""Runs a study again and again, and kills it each time as it reaches a given SQL statement.

Each attempt is forked from this process, which spares it the imports.
"""

import json
import os
import signal
import sys

import sqlalchemy
from transformers.models.distilbert import modeling_distilbert  # noqa: F401

from fsqa.study.run import run_study


def attempt(study, pattern, count):
    @sqlalchemy.event.listens_for(sqlalchemy.Engine, "before_cursor_execute")
    def count_down(connection, cursor, statement, *_):
        nonlocal count
        if pattern in statement and not (count := count - 1):
            os.kill(os.getpid(), signal.SIGKILL)

    run_study(study)


for moment in json.loads(sys.argv[2]):
    if not (child := os.fork()):
        attempt(sys.argv[1], *moment)
        os._exit(0)
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
