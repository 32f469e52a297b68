"""Surveys a kernel on another core. Only the fingerprints come back, as "equal" needs no more."""

import multiprocessing
from collections.abc import Callable, Generator
from contextlib import contextmanager, suppress
from dataclasses import replace
from multiprocessing.connection import Connection

from ...dialects.diagnostics import PtxError
from ...runtime.trace.concrete import TooLarge
from ..runner import Runner
from .subjects import Subject
from .survey import Model, Survey


def _send_survey(subject: Subject, runner: Runner, model: Model, pipe: Connection) -> None:
    # The parent meets any error again when it surveys the kernel itself.
    with suppress(PtxError, TooLarge, KeyboardInterrupt):
        survey = Survey(subject, replace(runner, progress=None), model)
        if not (survey.gaps or survey.branches):
            pipe.send(survey.detached())


@contextmanager
def survey_in_background(
    subject: Subject, runner: Runner, model: Model
) -> Generator[Callable[[], Survey | None]]:
    """Yield a function that waits for the survey; it gives None if that met any obstacle."""
    context = multiprocessing.get_context("fork")
    receiving, sending = context.Pipe(duplex=False)
    child = context.Process(
        target=_send_survey, args=(subject, runner, model, sending), daemon=True
    )
    child.start()
    sending.close()

    def wait() -> Survey | None:
        try:
            survey: Survey = receiving.recv()
        except EOFError:
            return None
        survey.subject, survey.runner = subject, runner
        return survey

    try:
        yield wait
    finally:
        child.kill()
        child.join()
